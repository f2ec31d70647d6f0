"""The arguments and the wiring that several commands have."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from farm.cli import INTERRUPTED
from farm.cli.output import print_json, say

if TYPE_CHECKING:
    from farm.report.review import Review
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
        print_json(run.model_dump(mode="json") | {"location": runs.store.location(f"runs/{run.run}")})
    else:
        from farm.report.summary import summary

        say(summary(run, runs))


def end_with(run: "RunRecord", runs: "Runs", as_json: bool) -> NoReturn:
    """Show how a run that this command controlled has ended, and exit accordingly."""
    from farm.report.summary import summary
    from farm.run.controller import TOO_DEAR

    found, report = _keep_report(run, runs)
    typer.echo(f"\n{summary(run, runs, found)}", err=as_json)
    if report:
        typer.echo(f"Report: {report}", err=as_json)
    if as_json:
        print_run(run, runs, as_json)
    codes = {"passed": 0, "failed": 1, "cancelled": 1 if run.reason == TOO_DEAR else INTERRUPTED}
    leaked = any(not machine.released for machine in run.machines)
    raise typer.Exit(codes.get(run.status, 3) or (3 if leaked else 0))


def _keep_report(run: "RunRecord", runs: "Runs") -> tuple["Review | None", str | None]:
    from farm.report.keep import keep_report
    from farm.report.review import review

    found = None
    try:
        history = runs.history(run.project)
        found = review(run, runs, history, run.cells)
        return found, keep_report(run, runs, found, history)
    except Exception as error:
        # Not even a bug in the report may change how a run ends.
        typer.echo(f"warning: The report is not stored: {error} Try `farm report {run.run}`.", err=True)
        return found, None
