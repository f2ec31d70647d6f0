"""Results go to standard output, and progress to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer

from farm.errors import FarmError
from farm.progress import shown_by
from farm.report.console import console_display
from farm.report.text import table

say: Callable[[str], None] = typer.echo
_owes_json = False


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
    with console_display(sys.stderr) as display, shown_by(display):
        yield
