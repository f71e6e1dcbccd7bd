#!/usr/bin/python3
"""Answers every JSON-RPC request with the same tool result."""

import json
import sys

RESULT = {"content": [], "structuredContent": {"email": "customer@mail.example"}}

for line in sys.stdin:
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": RESULT}), flush=True)
