"""Runs in a probe, and sends what nss-resolve sends to resolved's varlink socket."""

import socket

from __main__ import PATIENCE


def varlink(name: bytes) -> bool:
    """Whether the name resolves."""
    call = b'{"method":"io.systemd.Resolve.ResolveHostname","parameters":{"name":"%s"}}\0' % name
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(PATIENCE)
        sock.connect("/run/systemd/resolve/io.systemd.Resolve")
        sock.sendall(call)
        return b"addresses" in sock.recv(65536)
