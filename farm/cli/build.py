"""The commands that start from a matrix file, and those that steer a run."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli import output
from farm.cli.announce import Junit, Markdown, announcing
from farm.cli.output import AsJson, print_json, print_table, say
from farm.cli.release import MaxCost, conclude
from farm.cli.shared import DEFAULT_MATRIX, ConfigPath, MatrixPath, Only, RunName, open_site

if TYPE_CHECKING:
    from farm.pools.base import Offer
    from farm.progress import Progress
    from farm.spec.config import Site
    from farm.store.records import RunRecord
    from farm.store.runs import Runs

app = typer.Typer()

Rebuild = Annotated[
    bool, typer.Option("--rebuild", help="Ignore stored results. The compiler caches stay on.")
]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Use neither stored results nor caches.")]
Nightly = Annotated[
    bool, typer.Option("--nightly", help="Give the wheels a version such as 1.2.0.dev20261225.")
]


@app.command()
def submit(
    matrix: MatrixPath = DEFAULT_MATRIX,
    only: Only = None,
    rebuild: Rebuild = False,
    no_cache: NoCache = False,
    locked: Annotated[bool, typer.Option("--locked", help="Refuse to change the lock.")] = False,
    fail_fast: Annotated[bool, typer.Option("--fail-fast", help="Stop all cells when one fails.")] = False,
    max_cost: MaxCost = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Build each cell twice, and fail it if the bytes differ.")
    ] = False,
    nightly: Nightly = False,
    junit: Junit = None,
    markdown: Markdown = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Build, test and store the wheels of a matrix file."""
    from farm.report.watch import Watch
    from farm.run import submit as running
    from farm.run.session import Options

    site, runs = open_site(config)
    options = Options(rebuild, no_cache, locked, fail_fast, max_cost, verify=verify, nightly=nightly)
    with announcing(site, runs, junit, markdown) as announce:
        with output.progress() as progress:
            record = running.submit(matrix, site, runs, only or (), options, progress, Watch(progress, runs))
        conclude(record, site, runs, announce, as_json)


@app.command()
def plan(
    matrix: MatrixPath = DEFAULT_MATRIX,
    only: Only = None,
    rebuild: Rebuild = False,
    no_cache: NoCache = False,
    nightly: Nightly = False,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Show the cells, and what would be built and why. Starts nothing."""
    from farm.report.text import duration
    from farm.run.forecast import forecast
    from farm.run.planner import Planner
    from farm.spec.lock import Lock
    from farm.store.nightlies import nightly_date

    site, runs = open_site(config)
    with output.progress() as progress:
        offers = _offers(site, progress)
        planner = Planner(matrix, site, offers, progress, Lock(matrix).load(), locking=False, running=False)
        dating = partial(nightly_date, runs.store, remember=False) if nightly else None
        planned = planner.plan(only or (), no_cache=no_cache, nightly=dating)
    cells = forecast(planned, runs, offers, rebuild or no_cache)
    cost = sum(cell.cost or 0 for cell in cells)
    if as_json:
        source = {**planned.plan.source.origin, "digest": planned.plan.source.digest}
        print_json({"source": source, "cost": cost, "cells": [vars(cell) for cell in cells]})
        return
    rows = [
        (c.id, c.image, c.pool or "none", c.action, duration(c.seconds) if c.seconds else "", c.why)
        for c in cells
    ]
    print_table(("cell", "image", "pool", "action", "estimate", "why"), rows)
    if any(offer.hourly_price for offer in offers.values()):
        unknown = sum(cell.cost is None for cell in cells)
        say(f"\nEstimated cost: {cost:.2f}" + (f", without {unknown} cells never built" if unknown else ""))


@app.command()
def lock(
    matrix: MatrixPath = DEFAULT_MATRIX,
    upgrade: Annotated[bool, typer.Option("--upgrade", help="Resolve everything afresh.")] = False,
    config: ConfigPath = None,
) -> None:
    """Pin a matrix file's images and requirements without building."""
    from farm.pools import open_pools
    from farm.run.planner import Planner
    from farm.spec.config import load_site
    from farm.spec.lock import Lock

    site = load_site(config)
    pins = Lock(matrix) if upgrade else Lock(matrix).load()
    with output.progress() as progress:
        pools = open_pools(site, "lock", Path(), progress, pins)
        offers = {name: pool.offer() for name, pool in pools.items()}
        planned = Planner(matrix, site, offers, progress, pins, locking=True, running=False).plan(
            no_cache=True
        )
        for pool in pools.values():
            pool.pin()
        planned.pinning.save()
    say(f"{pins.path} pins {len(pins.images)} images and {len(pins.requirements)} sets of requirements.")


@app.command()
def resume(
    run: RunName,
    max_cost: MaxCost = None,
    junit: Junit = None,
    markdown: Markdown = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Adopt the builds of a run that lost its controller, and finish the run."""
    from farm.report.watch import Watch
    from farm.run import submit as running

    site, runs = open_site(config)
    with announcing(site, runs, junit, markdown) as announce:
        with output.progress() as progress:
            record = running.resume(
                _steered(run, runs), site, runs, progress, Watch(progress, runs), max_cost=max_cost
            )
        conclude(record, site, runs, announce, as_json)


@app.command()
def cancel(run: RunName, config: ConfigPath = None, as_json: AsJson = False) -> None:
    """Stop a run from anywhere, and wait until its machines are gone."""
    from farm.cli.shared import print_run
    from farm.errors import InfrastructureError
    from farm.run import submit as running

    site, runs = open_site(config)
    with output.progress() as progress:
        record = running.cancel(_steered(run, runs), site, runs, progress)
    print_run(record, runs, as_json)
    if left := [machine.name for machine in record.machines if not machine.released]:
        raise InfrastructureError(
            f"{', '.join(left)} may still exist.", "Mend the cause above and cancel again."
        )


def _steered(name: str, runs: "Runs") -> "RunRecord":
    """The run, or else a recent verification of it that has work or machines left."""
    record = runs.find(name)
    return next((other for other in runs.latest(20) if other.verifies == record.run), record)


def _offers(site: "Site", progress: "Progress") -> dict[str, "Offer"]:
    from farm.pools import open_pools

    return {name: pool.offer() for name, pool in open_pools(site, "plan", Path(), progress).items()}
