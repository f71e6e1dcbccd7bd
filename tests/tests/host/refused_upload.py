"""Runs in a probe, and reads the answer of a server that cuts an upload short."""

import contextlib

from __main__ import dial, upload


def refused_upload(host: str) -> bytes:
    with dial(host, 7) as sock:
        with contextlib.suppress(OSError):
            upload(sock, 1 << 30)
        return sock.recv(99)
