"""Results go to standard output, and progress to standard error."""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated, TextIO

import typer

from farm.errors import FarmError
from farm.progress import Display, shown_by
from farm.report.text import size, table
from farm.text import printable

say: Callable[[str], None] = typer.echo
_owes_json = False
# Smaller transfers end before a line about them could be read.
_WORTH_A_LINE = 20 << 20


def promise_json(asked: bool) -> bool:
    """With --json a command prints one document, even if it fails."""
    global _owes_json
    _owes_json = asked
    return asked


AsJson = Annotated[
    bool, typer.Option("--json", callback=promise_json, help="Print one JSON document on standard output.")
]


def warn(text: object) -> None:
    typer.echo(f"warning: {text}", err=True)


def print_json(document: dict[str, object]) -> None:
    promise_json(False)
    # Indenting is for people, and takes a second for the largest runs.
    say(json.dumps({"schema": 1, **document}, indent=2 if sys.stdout.isatty() else None))


def print_error(error: FarmError) -> None:
    print(f"error: {error}", file=sys.stderr)  # noqa: T201
    if _owes_json:
        print_json({"error": {"message": error.message, "next_step": error.next_step}})


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    say(table(header, rows))


@contextmanager
def showing_progress() -> Iterator[None]:
    """Bars on a terminal, and plain lines elsewhere."""
    if not sys.stderr.isatty() or os.environ.get("CI") or os.environ.get("TERM") == "dumb":
        with shown_by(PlainDisplay(sys.stderr)):
            yield
        return
    from farm.report.live import LiveDisplay

    with LiveDisplay(sys.stderr) as live, shown_by(live):
        yield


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
