"""HTTP/2 clients that hold the gateway's memory: `unread.py responses|uploads`. Each prints what came of it."""

import socket
import ssl
import sys
from collections.abc import Iterator

import h2.connection
import h2.events

HOST = "api.example"
CONTEXT = ssl.create_default_context()
CONTEXT.set_alpn_protocols(["h2"])


class Client:
    def __init__(self) -> None:
        self.socket = CONTEXT.wrap_socket(socket.create_connection((HOST, 443), 50), server_hostname=HOST)
        self.http = h2.connection.H2Connection()
        self.http.initiate_connection()
        self.events = self.receive()

    def begin(self, method: str, *headers: tuple[str, str]) -> None:
        head = [(":method", method), (":scheme", "https"), (":authority", HOST), (":path", "/"), *headers]
        self.http.send_headers(self.http.get_next_available_stream_id(), head, end_stream=method == "GET")

    def receive(self) -> Iterator[h2.events.Event]:
        while True:
            self.socket.sendall(self.http.data_to_send())
            data = self.socket.recv(65536)
            if not data:
                raise EOFError
            yield from self.http.receive_data(data)

    def responses(self) -> Iterator[dict[bytes, bytes]]:
        """The heads of responses. Their bodies are never acknowledged."""
        return (dict(event.headers) for event in self.events if isinstance(event, h2.events.ResponseReceived))

    def settle(self) -> list[dict[bytes, bytes]]:
        """Waits until the gateway has read all that was sent, and returns the heads that it answered with."""
        heads = []
        for _ in range(2):
            self.http.ping(bytes(8))
            for event in self.events:
                if isinstance(event, h2.events.ResponseReceived):
                    heads.append(dict(event.headers))
                elif isinstance(event, h2.events.PingAckReceived):
                    break
        return heads


def responses() -> None:
    """Asks for 256 endless responses, and reads none of them."""
    clients = [Client() for _ in range(32)]
    statuses = []
    for client in clients:
        for _ in range(8):
            client.begin("GET")
        heads = client.responses()
        statuses += [next(heads)[b":status"] for _ in range(8)]
    print(statuses.count(b"200"), flush=True)
    sys.stdin.read()


def uploads() -> None:
    """Begins uploads until one is refused, and then a gRPC call."""
    caller = Client()
    clients, refused = [], []
    while not refused and len(clients) < 12:
        clients.append(Client())
        for _ in range(100):
            clients[-1].begin("POST", ("expect", "100-continue"))
        refused = clients[-1].settle()
    print(refused[0][b":status"].decode(), refused[0].get(b"retry-after", b"never").decode())
    caller.begin("POST", ("content-type", "application/grpc"), ("expect", "100-continue"))
    print("grpc", next(caller.responses())[b"grpc-status"].decode())


{"responses": responses, "uploads": uploads}[sys.argv[1]]()
