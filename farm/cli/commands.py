"""The list of commands."""

from contextlib import ExitStack
from typing import Annotated

import typer

from farm import __version__
from farm.cli import (
    build,
    cache,
    compat,
    diff,
    explain,
    gc,
    images,
    release,
    report,
    resume,
    runs,
    setup,
    shell,
)

app = typer.Typer(
    help="Build every variant of a project's wheels, reproducibly.",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    add_completion=False,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (build, resume, runs, shell, release, diff, explain, compat, report, gc, setup):
    app.add_typer(module.app)
app.add_typer(images.app, name="images")
app.add_typer(cache.app, name="cache")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"wheelfarm {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show the diagnostic log on standard error.")
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Options that come before any command."""
    if verbose:
        from farm import diagnostics

        context.ensure_object(ExitStack).enter_context(diagnostics.shown())
