"""Results go to standard output, and progress to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]
say: Callable[[str], None] = typer.echo
_documents: list[object] = []


def warn(text: object) -> None:
    typer.echo(f"warning: {text}", err=True)


def has_printed_json() -> bool:
    return bool(_documents)


def print_json(document: dict[str, object]) -> None:
    _documents.append(document)
    # Indenting is for people, and takes a second for the largest runs.
    say(json.dumps({"schema": 1, **document}, indent=2 if sys.stdout.isatty() else None))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from farm.report.text import table

    say(table(header, rows))


@contextmanager
def showing_progress() -> Iterator[None]:
    """Bars on a terminal, and plain lines elsewhere."""
    from farm.progress import shown_by
    from farm.report.console import console_display

    with console_display(sys.stderr) as display, shown_by(display):
        yield
