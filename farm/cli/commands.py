"""The list of commands."""

import typer

app = typer.Typer(
    help="Build every variant of a project's wheels, reproducibly.",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    add_completion=False,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def _group() -> None:
    pass
