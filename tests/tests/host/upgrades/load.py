"""Work of every kind that an agent does, each on a thread, until it is told to finish. Any failure is kept."""

import hashlib
import http.client
import itertools
import os
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator

finishing = threading.Event()
failures: list[str] = []
threads: list[threading.Thread] = []
sent_like_ssh = 0


def start(work: Callable[..., None], *arguments: object) -> None:
    def run() -> None:
        try:
            work(*arguments)
        except Exception as error:  # noqa: BLE001 - the test judges it
            failures.append(f"{work.__name__}{arguments}: {error!r}")

    threads.append(threading.Thread(target=run))
    threads[-1].start()


def finish() -> str:
    finishing.set()
    for thread in threads:
        thread.join()
    return "; ".join(failures) or "ok"


def rounds(pause: float) -> Iterator[int]:
    return itertools.takewhile(lambda _: not finishing.wait(pause), itertools.count())


def like_ssh() -> None:
    """One long connection that is full in both directions."""
    global sent_like_ssh
    sent, received = hashlib.sha256(), hashlib.sha256()
    with socket.create_connection(("shell.example", 7), 50) as flow:

        def read() -> None:
            while data := flow.recv(1 << 16):
                received.update(data)
                time.sleep(0.01)

        reader = threading.Thread(target=read)
        reader.start()
        for number in rounds(0.01):
            data = os.urandom(1 if number % 2 else 300_000)
            flow.sendall(data)
            sent.update(data)
            sent_like_ssh += len(data)
        flow.shutdown(socket.SHUT_WR)
        reader.join()
    assert sent.digest() == received.digest()


def echoes(family: int, kind: int, address: str | tuple[str, int]) -> None:
    with socket.socket(family, kind) as flow:
        flow.settimeout(50)
        flow.connect(address)
        for number in rounds(0.02):
            flow.sendall(b"%d" % number)
            assert flow.recv(99) == b"%d" % number


def event_stream(host: str, version: str) -> None:
    """The server numbers its events, and says when it is done."""
    lines = subprocess.check_output(["curl", "-sSN", version, f"https://{host}/"], text=True).split()
    assert lines == [*map(str, range(len(lines) - 1)), "done"], lines[-3:]


def long_upload(connection: http.client.HTTPConnection) -> None:
    pieces: list[bytes] = []

    def body() -> Iterator[bytes]:
        for _ in rounds(0.05):
            pieces.append(os.urandom(20_000))
            yield pieces[-1]

    connection.request("PUT", "/", body())
    assert connection.getresponse().read() == b"".join(pieces)


def posts(connection: http.client.HTTPConnection, keep_alive: bool) -> None:
    """This client repeats no request."""
    for number in rounds(0.02):
        body = b"word %d " % number * 500
        connection.request("POST", "/", body)
        assert connection.getresponse().read() == body
        if not keep_alive:
            connection.close()
    connection.close()


def look_ups() -> None:
    for number in rounds(0.03):
        socket.getaddrinfo(f"n{number}.names.example", None, socket.AF_INET)
