"""Hands the daemon a socket whose closing takes ten minutes, as its data is never read."""

import contextlib
import socket
import struct


def send_a_lingering_socket() -> socket.socket:
    """Returns the socket's other end, which must stay open."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket(socket.AF_UNIX) as daemon:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        with socket.create_connection(listener.getsockname()) as slow:
            other_end = listener.accept()[0]
            slow.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
            slow.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                while True:
                    slow.send(bytes(4096))
            slow.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
            daemon.connect("/var/lib/egress/control.sock")
            socket.send_fds(daemon, [b"not JSON"], [slow.fileno()])
        return other_end
