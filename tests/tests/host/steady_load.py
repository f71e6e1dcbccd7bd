"""Runs in a probe, and tries allowed and denied things until `/tmp/stop` exists."""

import os
import time

from __main__ import attempt

# Replaces the probe's own time-out.
PATIENCE = 1


def load(first: int) -> None:
    """Each allowed flow goes to an address of its own, which ties what arrives to its record."""
    n = 0
    while not os.path.exists("/tmp/stop"):
        n += 1
        attempt(f"tcp('10.20.{first + n // 250 % 128}.{n % 250 + 1}')")
        for denied in ["tcp('203.0.113.9')", "udp('2001:db8:1::9')", "rcode([b'stolen', b'example'])"]:
            attempt(denied)
        time.sleep(0.004)
