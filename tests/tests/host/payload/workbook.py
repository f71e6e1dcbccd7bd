"""Saves a spreadsheet with one cell: `workbook.py FILE TEXT`."""

import sys

from openpyxl import Workbook

book = Workbook()
book.active.append([sys.argv[2]])
book.save(sys.argv[1])
