"""Sends requests on one connection, each when told to, and prints each status."""

import http.client
import sys

scheme = sys.argv[1]
kind = http.client.HTTPSConnection if scheme == "https" else http.client.HTTPConnection
connection = kind("tracker.example")
connection.connect()
# So that a closed connection is an error, and is not replaced unseen.
connection.auto_open = 0
for line in sys.stdin:
    connection.request("POST", "/issues", body=line.strip() * 20_000)
    response = connection.getresponse()
    response.read()
    print(response.status, flush=True)
