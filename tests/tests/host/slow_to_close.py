"""Runs in a probe, and sends the daemon sockets whose last `close` waits for a peer that never reads."""

import os
import socket
import struct

kept: list[socket.socket] = []


def send_slow_socket(before: bytes) -> None:
    server = socket.create_server(("127.0.0.1", 0))
    slow = socket.create_connection(server.getsockname())
    slow.send(bytes(1 << 24), socket.MSG_DONTWAIT)
    slow.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
    daemon = socket.socket(socket.AF_UNIX)
    daemon.connect(os.environ["EGRESS_SOCKET"])
    socket.send_fds(daemon, [before], [slow.fileno()])
    slow.close()
    kept.append(server)
    daemon.close()
