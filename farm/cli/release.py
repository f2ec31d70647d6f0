"""The commands that turn a run into a release."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from farm.cli import INTERRUPTED, output
from farm.cli.output import AsJson, print_json, print_table, say
from farm.cli.shared import ConfigPath, Only, RunName, end_with, open_site, print_run
from farm.errors import FarmError, InputError

if TYPE_CHECKING:
    from farm.release.verify import Verification
    from farm.spec.config import Site
    from farm.store.records import RunRecord
    from farm.store.runs import Runs

app = typer.Typer()

MaxCost = Annotated[
    float | None,
    typer.Option("--max-cost", min=0, help="Stop the run when its machines have cost this much."),
]


@app.command()
def verify(
    what: Annotated[
        str,
        typer.Argument(metavar="RUN|WHEEL", help="An id, a unique start of one, 'latest', or a .whl file."),
    ],
    only: Only = None,
    key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The public key that must have signed the wheel.")
    ] = None,
    max_cost: MaxCost = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Build a run again and compare the bytes, or check a wheel against its provenance."""
    if what.endswith(".whl"):
        _verify_file(Path(what), key, config, as_json)
        return
    if key:
        raise InputError("--key is for checking a wheel.", "Fetch the run, and name one of its wheels.")
    from farm.plan.selectors import select
    from farm.release import verify as verifying
    from farm.report.watch import Watch

    site, runs = open_site(config)
    record = runs.find(what)
    cells = select(record.cells, only or ())
    with output.progress() as progress:
        verification = verifying.verify(record, cells, site, runs, progress, Watch(progress, runs), max_cost)
    _end_verification(verification, runs, as_json)


@app.command()
def publish(
    run: RunName,
    to: Annotated[
        str, typer.Option("--to", metavar="URL", help="A folder, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX.")
    ],
    only: Only = None,
    allow_partial: Annotated[
        bool, typer.Option("--allow-partial", help="Leave out the cells that are missing or did not pass.")
    ] = False,
    allow_untested: Annotated[
        bool,
        typer.Option("--allow-untested", help="Publish cells without tests, or whose GPU tests did not run."),
    ] = False,
    local_version: Annotated[
        bool, typer.Option("--local-version", help="Add the accelerator to each version, as in 1.0+cu129.")
    ] = False,
    keep: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Delete all but each project's N highest versions.")
    ] = None,
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="A compatible server. By default the store's.")
    ] = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's wheels into a pip index for each accelerator, at URL/ACCELERATOR/simple/."""
    from farm.release import publish as publishing
    from farm.release.index import open_index

    site, runs = open_site(config)
    index, record = open_index(to, endpoint, site), runs.find(run)
    terms = publishing.Terms(only or (), allow_partial, allow_untested, local_version, keep)
    with output.progress() as progress:
        published = publishing.publish(record, index, terms, site, runs, progress)
    if as_json:
        print_json({"run": record.run, **asdict(published)})
        return
    rows = [
        (str(f["accelerator"]), str(f["name"]), "added" if f["new"] else "already there")
        for f in published.files
    ]
    print_table(("index", "wheel", "status"), rows)
    say("".join(f"\nRemoved {place}" for place in published.removed))
    for place in published.indexes.values():
        say(f"Index: {place}")


def conclude(
    record: "RunRecord", site: "Site", runs: "Runs", announce: Callable[["RunRecord"], None], as_json: bool
) -> NoReturn:
    """End a submit or a resume, after the rebuilds that `--verify` and the gates ask for."""
    from farm.release import verify as verifying
    from farm.release.wording import describe
    from farm.report.watch import Watch

    verification = None
    try:
        with output.progress() as progress:
            if record.verifies:
                verification = verifying.judge(record, runs, progress)
            elif cells := verifying.awaiting_verdict(record):
                budget = record.options.get("max_cost")
                left = None if budget is None else max(budget - record.cost, 0)
                verification = verifying.verify(
                    record, cells, site, runs, progress, Watch(progress, runs), left
                )
    except FarmError:
        print_run(record, runs, as_json)
        raise
    if not verification:
        announce(record)
        end_with(record, runs, as_json)
    announce(verification.record)
    if record.verifies:
        _end_verification(verification, runs, as_json)
    try:
        end_with(verification.record, runs, as_json)
    except typer.Exit as ending:
        typer.echo(f"\n{describe(verification, runs)}", err=as_json)
        raise typer.Exit(_exit_code(verification) or ending.exit_code) from None


def _end_verification(verification: "Verification", runs: "Runs", as_json: bool) -> NoReturn:
    from farm.release.wording import describe

    typer.echo(f"\n{describe(verification, runs)}", err=as_json)
    code = _exit_code(verification)
    if as_json:
        cells = [
            asdict(f) | {"verdict": f.outcome if f.outcome in ("identical", "different") else None}
            for f in verification.findings
        ]
        print_json(
            {
                "run": verification.record.run,
                "status": {0: "passed", 1: "failed", INTERRUPTED: "cancelled"}.get(code, "error"),
                "verification": verification.second and verification.second.run,
                "cells": cells,
            }
        )
    raise typer.Exit(code)


def _exit_code(verification: "Verification") -> int:
    from farm.run.controller import TOO_DEAR

    second, outcomes = verification.second, {finding.outcome for finding in verification.findings}
    if second and "cancelled" in outcomes and second.reason != TOO_DEAR:
        return INTERRUPTED
    if outcomes - {"identical", "error"}:
        return 1
    leaked = second and any(not machine.released for machine in second.machines)
    return 3 if leaked or "error" in outcomes else 0


def _verify_file(wheel: Path, key_file: Path | None, config: Path | None, as_json: bool) -> None:
    from farm.release.wheel_file import check_file
    from farm.report.text import printable
    from farm.spec.config import load_site
    from farm.wheels.signing import load_public_key, load_signer

    key = load_public_key(key_file) if key_file else None
    if not key and (signer := load_signer(load_site(config))):
        key = signer.public
    attested = check_file(wheel, key)
    if as_json:
        print_json({"wheel": str(wheel), "status": "passed", **asdict(attested)})
    else:
        source = ", ".join(f"{name} {value}" for name, value in attested.source.items())
        lines = [f"{name} matches its provenance." for name in (wheel.name, *attested.outputs)]
        lines += [f"Built as {attested.cell} in the run {attested.built_in}", f"Source: {source}"]
        say(printable("\n".join([*lines, f"Signature: {attested.signature}"])))
    if not key:
        advice = "Give the publisher's public key with --key."
        typer.echo(
            f"warning: With no signature checked, this shows nothing about who built it. {advice}", err=True
        )
