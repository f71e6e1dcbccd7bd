"""Takes over the screen, shows its size and each key, is denied something on `d`, and leaves on `q`."""

import os
import signal
import socket
import termios
import tty


def show(text: str) -> None:
    os.write(1, f"\033[H[{text}]".encode())


def show_size(*_: object) -> None:
    columns, lines = os.get_terminal_size()
    show(f"{columns}x{lines}")


signal.signal(signal.SIGWINCH, show_size)
saved = termios.tcgetattr(0)
tty.setraw(os.open("/dev/tty", os.O_RDWR))
show_size()
while (key := os.read(0, 1)) != b"q":
    if key == b"d":
        socket.socket().connect_ex(("203.0.113.9", 7))
    show(f"key {key[0]}")
termios.tcsetattr(0, termios.TCSANOW, saved)
