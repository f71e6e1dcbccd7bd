"""Runs in a probe, and sends ClientHellos in pieces."""

import os
import socket
import time

from __main__ import dial


def sized(width: int, data: bytes) -> bytes:
    return len(data).to_bytes(width, "big") + data


def extension(kind: int, data: bytes) -> bytes:
    return kind.to_bytes(2, "big") + sized(2, data)


def hello(name: bytes, size: int = 16384) -> bytes:
    """In records of at most `size` bytes. The name follows a post-quantum key share and a GREASE offer of ECH."""
    extensions = (
        extension(0x0A0A, b"")
        + extension(43, b"\2\3\4")
        + extension(10, sized(2, b"\x11\xec"))
        + extension(13, sized(2, b"\4\3"))
        + extension(51, sized(2, b"\x11\xec" + sized(2, os.urandom(1216))))
        + extension(0xFE0D, b"\0\0\1\0\1\7" + sized(2, os.urandom(32)) + sized(2, os.urandom(208)))
        + (extension(0, sized(2, b"\0" + sized(2, name))) if name else b"")
    )
    body = b"\1" + sized(3, b"\3\3" + os.urandom(32) + b"\0\0\2\x13\1\1\0" + sized(2, extensions))
    return b"".join(b"\x16\3\1" + sized(2, body[at : at + size]) for at in range(0, len(body), size))


def passes(data: bytes, cut: int) -> bool:
    """Whether the echo server returns `data` when it is sent in two pieces."""
    with dial("docs.example", 443) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.sendall(data[:cut])
        time.sleep(0.001)
        sock.sendall(data[cut:])
        return sock.makefile("rb").read(len(data)) == data
