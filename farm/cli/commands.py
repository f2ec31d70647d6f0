"""The list of commands. Each module named here has an `app` of its own."""

from importlib import import_module
from importlib.util import find_spec

import typer

COMMANDS = ("build", "runs", "shell", "release", "explain", "compat", "report", "gc", "setup")
GROUPS = ("images", "cache")

app = typer.Typer(
    help="Build every variant of a project's wheels, reproducibly.",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    add_completion=False,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name in (*COMMANDS, *GROUPS):
    if find_spec(f"farm.cli.{name}"):
        app.add_typer(import_module(f"farm.cli.{name}").app, name=name if name in GROUPS else None)


@app.callback()
def _group() -> None:
    pass
