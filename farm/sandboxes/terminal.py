"""The user's terminal, for a shell that runs elsewhere."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any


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


def forward_input(
    write: Callable[[bytes], object], end: Callable[[], object], faults: tuple[type[Exception], ...] = ()
) -> None:
    """Pass on what the user types or pipes in, in the background. `faults` are those of a broken stream."""

    def forward() -> None:
        with suppress(OSError, *faults):
            while typed := os.read(0, 1 << 16):
                write(typed)
        with suppress(OSError, *faults):
            end()

    threading.Thread(target=forward, daemon=True).start()


def show(data: bytes, is_error: bool = False) -> None:
    out = sys.stderr if is_error else sys.stdout
    out.buffer.write(data)
    out.buffer.flush()


def call_in_foreground(argv: Sequence[str], **options: Any) -> int:
    """Ctrl-C is meant for the command, which would inherit SIG_IGN."""
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.call(argv, **options)
    finally:
        signal.signal(signal.SIGINT, before)
