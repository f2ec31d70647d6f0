"""`farm shell`."""

import signal
from typing import Annotated

import typer

from farm.cli import output
from farm.cli.arguments import CellName, ConfigPath, RunName
from farm.cli.stored import find_run, open_settings
from farm.operations.shell import open_shell
from farm.store.runs import find_cell


def shell(
    run: RunName,
    cell: CellName,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", show_default=False)
    ] = None,
    config: ConfigPath = None,
) -> None:
    settings, runs = open_settings(config)
    record = find_run(runs, run)
    # So that the machine is released on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    id = find_cell(record, cell).id
    raise typer.Exit(open_shell(record.run, id, command or (), settings, runs, output.showing_progress))
