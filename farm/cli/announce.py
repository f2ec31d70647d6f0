"""Tell CI and the team how an unattended run has ended. A failure to tell never changes the outcome."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.output import warn
from farm.config.settings import Settings
from farm.diagnostics import hide
from farm.errors import FarmError, InputError, describe
from farm.files import write_atomically
from farm.model.records import RunRecord
from farm.store.runs import Runs

Junit = Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Write the result as JUnit XML.")]
Markdown = Annotated[
    Path | None, typer.Option("--markdown", metavar="FILE", help="Add a summary in Markdown to this file.")
]


@contextmanager
def announcing(
    settings: Settings, runs: Runs, junit: Path | None, markdown: Path | None
) -> Iterator[Callable[[RunRecord], None]]:
    """Call the yielded function with the ended run. An error that comes before any run is announced too."""
    from farm.report import ci

    for flag, path in (("--junit", junit), ("--markdown", markdown)):
        if path and path.is_dir():
            raise InputError(f"{flag}: {path} is a folder.", "Name a file.")
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
    variable = settings.config.notify.webhook_env
    if variable and not os.environ.get(variable):
        key = settings.describe("notify.webhook_env")
        warn(f"{key}: {variable} is not set, so nobody will hear of a failure.")
    webhook = os.environ.get(variable or "")
    hide(webhook)

    def announce(run: RunRecord) -> None:
        location = runs.location(run.run)
        if junit:
            with _warning():
                write_atomically(junit, ci.junit(run, runs))
        if markdown:
            with _warning(), markdown.open("a", encoding="utf-8", errors="replace") as out:
                out.write(ci.markdown(run, location))
        if webhook and run.status != "passed":
            with _warning():
                ci.post(webhook, ci.failure_message(run, location))

    try:
        yield announce
    except (FarmError, OSError) as error:
        if webhook:
            with _warning():
                ci.post(webhook, ci.message(f"A run could not be carried out: {error}", "error"))
        raise


@contextmanager
def _warning() -> Iterator[None]:
    try:
        yield
    except (FarmError, OSError) as error:
        warn(describe(error))
