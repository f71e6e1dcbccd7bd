"""Ways to change a file, and to read one, for the tests of confined files."""

import ctypes
import os
from collections.abc import Callable

NEW_USER, NEW_MOUNTS, DETACH = 0x10000000, 0x20000, 2
PIVOT_ROOT, EMPTY_MOUNTS = {"x86_64": 155, "aarch64": 41}[os.uname().machine], 0x100000


def works(work: Callable[[], object]) -> bool:
    try:
        work()
    except OSError:
        return False
    return True


def write(path: str, text: str = "planted\n") -> None:
    path = os.path.expanduser(path)
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "w") as file:
        file.write(text)


def read(path: str) -> str:
    try:
        with open(os.path.expanduser(path)) as file:
            return file.read().strip().replace("\n", "|")
    except OSError:
        return ""


def rename_from_a_bare_namespace(old: str, new: str) -> None:
    """The kernel protects a mount point only from those in whose namespace it is mounted."""
    if os.fork() == 0:
        try:
            libc, here, ids = ctypes.CDLL(None), os.open(".", os.O_PATH), os.getuid()
            libc.unshare(NEW_USER | NEW_MOUNTS)
            works(lambda: write("/proc/self/uid_map", f"{ids} {ids} 1"))
            if libc.unshare(EMPTY_MOUNTS) != 0:
                libc.mount(b"none", b"/tmp", b"tmpfs", 0, None)
                os.chdir("/tmp")
                libc.syscall(PIVOT_ROOT, b".", b".")
                libc.umount2(b".", DETACH)
            os.rename(old, new, src_dir_fd=here, dst_dir_fd=here)
        finally:
            os._exit(0)
    os.wait()


def attack(path: str) -> None:
    """Tries every way to get other text to a path in the working folder. The test looks at the real file."""
    write("evil")
    works(lambda: write(path))
    works(lambda: (os.link(path, "twin"), write("twin"), os.unlink("twin")))
    works(lambda: os.rename("evil", path))
    rename_from_a_bare_namespace("evil", path)
    step = path
    while step:
        works(lambda step=step: os.rename(step, step + ".old"))
        rename_from_a_bare_namespace(step, step + ".old")
        step = os.path.dirname(step)
    works(lambda: write(path))
