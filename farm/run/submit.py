"""The ways into a run: a new one from a matrix file, and one that the store has."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from farm.cache.session import CacheSession
from farm.errors import InputError
from farm.files import remove_tree
from farm.package_index import PackageIndex
from farm.pools import open_pools
from farm.pools.base import Pool
from farm.progress import Progress
from farm.run.controller import ASKED
from farm.run.local_state import Notes, controlling, has_controller, load_journal, run_folder
from farm.run.pinning import Pinning
from farm.run.planner import Planner
from farm.run.session import Options, carry_out, first_record
from farm.run.workshop import Workshop
from farm.spec.config import Site
from farm.spec.lock import Lock
from farm.store.nightlies import nightly_date
from farm.store.records import UNFINISHED, CellRecord, RunRecord
from farm.store.runs import Damaged, Runs, new_run_id
from farm.wheels.signing import load_signer

Show = Callable[[RunRecord], None]


def submit(
    matrix_file: Path,
    site: Site,
    runs: Runs,
    only: Sequence[str],
    options: Options,
    progress: Progress,
    show: Show,
) -> RunRecord:
    run, signer = new_run_id(), load_signer(site)
    lock = Lock(matrix_file, options.locked).load()
    pools = open_pools(site, run, run_folder(run) / "pools", progress, lock)
    offers = {name: pool.offer() for name, pool in pools.items()}
    notes = Notes(matrix_file=str(matrix_file.absolute()))
    cache = CacheSession(site, options.no_cache, notes.cache_token)
    planner = Planner(matrix_file, site, offers, progress, lock, locking=True, running=True)
    nightly = partial(nightly_date, runs.store) if options.nightly else None
    planned = planner.plan(only, no_cache=options.no_cache, nightly=nightly)
    for name in {stage.pool for cell in planned.plan.cells for stage in cell.stages if stage.pool}:
        pools[name].pin()
    planned.pinning.save()
    archives = {digest: snapshot.archive for digest, snapshot in planned.snapshots.items()}
    shop = Workshop(run, planned.plan, runs, run_folder(run), cache, planned.pinning, progress, archives)
    shop.signer = signer
    count = len(planned.plan.cells)
    progress.note(f"Run {run}: {count} cell{'s' * (count != 1)}")
    return start(shop, pools, notes, options, site.config.attempts, show)


def start(
    shop: Workshop, pools: Mapping[str, Pool], notes: Notes, options: Options, attempts: int, show: Show
) -> RunRecord:
    """Carry out a new run. One that never began leaves nothing behind."""
    with controlling(shop.run):
        try:
            record = first_record(shop, options)
            return carry_out(shop, pools, record, notes, options=options, attempts=attempts, show=show)
        finally:
            if not (shop.folder / "run.json").exists():
                remove_tree(shop.folder)


def stored_workshop(run: str, site: Site, runs: Runs, options: Options, progress: Progress) -> Workshop:
    notes = Notes.load(run)
    # Away from the matrix file, what tests still need is pinned in a lock of the run's own.
    beside = Path(notes.matrix_file or "")
    lock = Lock(
        beside if beside.is_file() else run_folder(run) / "release.toml", options.locked and beside.is_file()
    )
    pinning = Pinning(lock.load(), PackageIndex(site.config.mirrors.pypi), progress)
    cache = CacheSession(site, options.no_cache, notes.cache_token, notes.cache_port)
    return Workshop(run, runs.plan(run), runs, run_folder(run), cache, pinning, progress)


def resume(
    stored: RunRecord,
    site: Site,
    runs: Runs,
    progress: Progress,
    show: Show,
    *,
    max_cost: float | None = None,
    cancel: bool = False,
) -> RunRecord:
    """Adopt the jobs that still run, and do what is left. With `cancel`, only clean up."""
    run = stored.run
    is_whole = all(cell.status in ("passed", "failed") for cell in stored.cells)
    if stored.ended and is_whole and all(machine.released for machine in stored.machines):
        return stored
    if not run_folder(run).exists() and has_controller(stored):
        advice = f"Stop it with `farm cancel {run}`, or try again in two minutes."
        raise InputError(f"The run {run} seems to have a controller on another machine.", advice)
    with controlling(run):
        record = max(filter(None, [load_journal(run), runs.run(run)]), key=lambda record: record.updated)
        known = {
            name: record.options[name] for name in Options.__dataclass_fields__ if name in record.options
        }
        options = Options(**known | ({"max_cost": max_cost} if max_cost is not None else {}))  # type: ignore[arg-type]
        cells = [_reopened(cell, run, runs, cancel) for cell in record.cells]
        record = record.model_copy(
            update={"cells": cells, "status": "running", "ended": None, "reason": None}
        )
        notes = Notes.load(run)
        notes.save(run)
        shop = stored_workshop(run, site, runs, options, progress)
        shop.signer = None if cancel or record.verifies else load_signer(site)
        pools = open_pools(site, run, shop.folder / "pools", progress, shop.pinning.lock)
        if gone := {machine.pool for machine in record.machines if not machine.released} - pools.keys():
            raise InputError(f"The run has machines in the pool {min(gone)!r}.", "Give its --config.")
        runs.forget_cancel(run)
        attempts, cancelled = site.config.attempts, ASKED if cancel else None
        return carry_out(
            shop, pools, record, notes, options=options, attempts=attempts, show=show, cancelled=cancelled
        )


def _reopened(cell: CellRecord, run: str, runs: Runs, cancel: bool) -> CellRecord:
    """A cell that passed or failed stays so. Any other gets another go, unless the run is being cancelled."""
    with suppress(Damaged):
        if cell.status in UNFINISHED and (ended := runs.cell(run, cell.id)):
            # An end from before an earlier `farm resume` has fewer attempts.
            cell = ended if len(ended.spans) >= len(cell.spans) else cell
    if cell.status in ("error", "cancelled") and not cancel:
        return cell.model_copy(update={"status": "pending", "reason": None})
    return cell


def cancel(record: RunRecord, site: Site, runs: Runs, progress: Progress) -> RunRecord:
    """Ask the run's controller to stop. Without one, do its cleaning up."""
    if has_controller(record):
        runs.ask_to_cancel(record.run)
        progress.note(f"Waiting for the controller of {record.run} to stop")
    while has_controller(record):
        time.sleep(0.5)
        record = runs.find(record.run)
    record = runs.find(record.run)
    if record.ended and all(machine.released for machine in record.machines):
        return record
    return resume(record, site, runs, progress, lambda _: None, cancel=True)
