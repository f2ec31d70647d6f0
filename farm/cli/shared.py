"""The arguments and the wiring that several commands have."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli.output import print_json, say
from farm.errors import InputError

if TYPE_CHECKING:
    from farm.spec.config import Site
    from farm.store.records import RunRecord
    from farm.store.runs import Runs

DEFAULT_MATRIX = Path("release.toml")

MatrixPath = Annotated[Path, typer.Option("--matrix", "-m", metavar="FILE", help="The matrix file.")]
ConfigPath = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The config. By default FARM_CONFIG, or ./config.toml."),
]
Only = Annotated[
    list[str] | None,
    typer.Option(
        "--only", metavar="SELECTOR", help="Only the cells that match, such as 'cp312-* *-cu129-*'."
    ),
]
MaxCost = Annotated[
    float | None,
    typer.Option("--max-cost", min=0, help="Stop the run when its machines have cost this much."),
]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="An id, a unique start of one, or 'latest'.")]
CellName = Annotated[str, typer.Argument(metavar="CELL", help="An id, or a unique start of one.")]


def open_site(config: Path | None) -> tuple["Site", "Runs"]:
    from farm.spec.config import load_site
    from farm.store import open_store
    from farm.store.runs import Runs

    site = load_site(config)
    return site, Runs(open_store(site.config.store, site.base))


def print_run(run: "RunRecord", runs: "Runs", as_json: bool) -> None:
    if as_json:
        print_json(run.model_dump(mode="json") | {"location": runs.location(run.run)})
    else:
        from farm.report.summary import summary

        say(summary(run, runs))


def size_of(flag: str, text: str) -> int:
    from farm.spec.fields import parse_size

    try:
        return parse_size(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
