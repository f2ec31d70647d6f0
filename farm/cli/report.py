"""farm report"""

import re
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.arguments import ConfigPath, RunName
from farm.cli.output import say
from farm.cli.stored import find_run, open_settings
from farm.errors import InputError
from farm.files import write_atomically
from farm.report.page import browsable, page
from farm.report.review import review, stored_review


def report(
    run: RunName,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to.")] = Path(
        "report.html"
    ),
    links: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where readers find the cells' folders. By default in the store."),
    ] = None,
    config: ConfigPath = None,
) -> None:
    if links and not re.match(r"(https?|file)://|[^:]*$", links):
        raise InputError("--links is not an address for a browser.", "Give https://..., or a relative path.")
    settings, runs = open_settings(config)
    record = find_run(runs, run)
    history = runs.history(record.project)
    found = stored_review(record, runs) or review(record, runs, history, record.cells)
    base = links or browsable(runs.location(record.run), settings.config.store.endpoint)
    content = page(record, found, history, base)
    try:
        write_atomically(output, content)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or "it names no file"
        raise InputError(f"Cannot write {output}: {why}.", "Give another --output.") from error
    say(str(output))
