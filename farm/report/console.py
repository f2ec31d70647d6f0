"""Progress on standard error: bars on a terminal, plain lines in CI."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from farm.progress import Display
from farm.report.text import size
from farm.text import printable

# Smaller transfers end before a line about them could be read.
_WORTH_A_LINE = 20 << 20


class PlainDisplay(Display):
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lock = threading.Lock()

    def note(self, text: str) -> None:
        # A reader that has gone must not end a run, which would leave its machines running.
        with self._lock, suppress(BrokenPipeError):
            self._stream.write(printable(text) + "\n")
            self._stream.flush()

    def warn(self, text: str) -> None:
        self.note(f"warning: {text}")

    @contextmanager
    def transfer(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        if total and total >= _WORTH_A_LINE:
            self.note(f"{label} ({size(total)})")
        yield lambda count: None


@contextmanager
def console_display(stream: TextIO) -> Iterator[Display]:
    if not stream.isatty() or os.environ.get("CI") or os.environ.get("TERM") == "dumb":
        yield PlainDisplay(stream)
        return
    from farm.report.live import LiveDisplay

    with LiveDisplay(stream) as live:
        yield live
