"""The user's terminal, for a shell that runs elsewhere."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


def on_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


@contextmanager
def raw_terminal() -> Iterator[None]:
    if sys.platform == "win32" or not on_terminal():
        yield
        return
    import termios
    import tty

    before = termios.tcgetattr(0)
    tty.setraw(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)
