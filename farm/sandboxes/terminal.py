"""The user's terminal, for a shell that runs elsewhere."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from farm.errors import ignoring
from farm.runner.core.log import show as show


def on_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


@contextmanager
def raw_terminal() -> Iterator[None]:
    if not (on_terminal() and find_spec("termios")):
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
        with ignoring(OSError, *faults):
            while typed := os.read(0, 1 << 16):
                write(typed)
        with ignoring(OSError, *faults):
            end()

    threading.Thread(target=forward, daemon=True).start()


def call_in_foreground(argv: Sequence[str], **options: Any) -> int:
    """Ctrl-C is meant for the command, which would inherit SIG_IGN."""
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.call(argv, **options)
    finally:
        signal.signal(signal.SIGINT, before)
