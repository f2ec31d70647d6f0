"""The commands that turn a run into a release."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from farm import progress
from farm.cli import output
from farm.cli.arguments import ConfigPath, MaxCost, Only, RunName
from farm.cli.ending import end_verification
from farm.cli.output import AsJson, print_json, print_table, say, warn
from farm.cli.stored import find_run, open_settings
from farm.config.matrix.selectors import select
from farm.config.settings import load_settings
from farm.errors import InputError
from farm.execution import verify as verifying
from farm.publish import publish as publishing
from farm.publish.index import open_index
from farm.report.watch import Watch
from farm.text import printable
from farm.wheels.provenance import check_file
from farm.wheels.signing import load_public_key, load_signer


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
    if what.endswith(".whl"):
        _verify_file(Path(what), key, config, as_json)
        return
    if key:
        raise InputError("--key is for checking a wheel.", "Fetch the run, and name one of its wheels.")
    settings, runs = open_settings(config)
    record = find_run(runs, what)
    cells = select(record.cells, only or ())
    with output.showing_progress():
        verification = verifying.verify(record, cells, settings, runs, Watch(runs), max_cost)
    end_verification(verification, runs, as_json)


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
    index_by: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="Give each value of this axis an index of its own, as in cpu-avx2."),
    ] = None,
    keep: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Delete all but each project's N highest versions.")
    ] = None,
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="A compatible server. By default the store's.")
    ] = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    settings, runs = open_settings(config)
    index, record = open_index(to, endpoint, settings), find_run(runs, run, must_be_sure=True)
    terms = publishing.Terms(only or (), allow_partial, allow_untested, local_version, keep, index_by or ())
    with output.showing_progress():
        if run == "latest":
            progress.note(f"The latest run of {record.project} is {record.run}.")
        published = publishing.publish(record, index, terms, settings, runs)
    if as_json:
        print_json({"run": record.run, **asdict(published)})
        return
    rows = [
        (str(f["index"]), str(f["name"]), "added" if f["new"] else "already there") for f in published.files
    ]
    print_table(("index", "wheel", "status"), rows)
    say("".join(f"\nRemoved {place}" for place in published.removed))
    for place in published.indexes.values():
        say(f"Index: {place}")


def _verify_file(wheel: Path, key_file: Path | None, config: Path | None, as_json: bool) -> None:
    key = load_public_key(key_file) if key_file else None
    if not key and (signer := load_signer(load_settings(config))):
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
        warn(f"With no signature checked, this shows nothing about who built it. {advice}")
