"""`serve` prints and echoes each WebSocket message. `say TEXT...` sends each text and waits for its echo."""

import sys

from websockets.sync.client import connect
from websockets.sync.server import ServerConnection, serve


def echo(peer: ServerConnection) -> None:
    for text in peer:
        print(text, flush=True)
        peer.send(text)


if sys.argv[1] == "serve":
    with serve(echo, "0.0.0.0", 80) as server:
        print("up", flush=True)
        server.serve_forever()
else:
    with connect("ws://live.example") as client:
        for text in sys.argv[2:]:
            client.send(text)
            client.recv()
