"""Takes the place of a daemon that an agent has broken into: its descriptors, its view of the files and its uid."""

import ctypes
import json
import mmap
import os
import socket
import struct
from pathlib import Path

PIDFD_GETFD = 438
# Words of the record queue.
TAIL, ENTRIES, ENTRY_WORDS = 5, 9 + 2 * 16384, 1 << 19


class Daemon:
    def __init__(self, helper: int, daemon: int) -> None:
        self.door = socket.socket(fileno=take(daemon, 0))
        infos = Path(f"/proc/{helper}/fdinfo").iterdir()
        queue = next(int(info.name) for info in infos if "value_size:\t4096\n" in read(info))
        self.queue = memoryview(mmap.mmap(take(helper, queue), 8 * (ENTRIES + ENTRY_WORDS))).cast("Q")
        uid = int(read(Path(f"/proc/{daemon}/status")).split("Uid:")[1].split()[0])
        os.chroot(f"/proc/{daemon}/root")
        os.chdir("/")
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)

    def call(self, **message: object) -> str:
        """The helper's answer, and then the content of each file that came with it."""
        own, theirs = socket.socketpair()
        with own:
            with theirs:
                socket.send_fds(self.door, [b"\0"], [theirs.fileno()])
            body = json.dumps(message).encode()
            own.sendall(struct.pack("<I", len(body)) + body)
            length, descriptors, _, _ = socket.recv_fds(own, 4, 8)
            if not length:
                return "no answer"
            answer = own.recv(struct.unpack("<I", length)[0], socket.MSG_WAITALL).decode()
        return answer + "".join(os.read(descriptor, 99).decode() for descriptor in descriptors)

    def open(self, file: str, policy: str = "/etc/egress/policy.yaml") -> str:
        return self.call(open={"policy": policy, "owner": {"uid": 0, "gid": 0, "groups": []}, "file": file})

    def need(self, session: str, **need: object) -> str:
        return self.call(sandbox={"session": session, "need": need})

    def record(self, body: str, microseconds: int = 0) -> None:
        data, tail = body.encode(), self.queue[TAIL]
        words = [len(data), 0, microseconds, *memoryview(data + bytes(-len(data) % 8)).cast("Q")]
        for index, word in enumerate(words):
            self.queue[ENTRIES + (tail + index) % ENTRY_WORDS] = word
        self.queue[TAIL] = tail + (1 << 24) + len(words)


def take(pid: int, descriptor: int) -> int:
    copy: int = ctypes.CDLL(None).syscall(PIDFD_GETFD, os.pidfd_open(pid), descriptor, 0)
    assert copy >= 0
    return copy


def read(path: Path) -> str:
    try:
        return path.read_text()
    except FileNotFoundError:
        return ""
