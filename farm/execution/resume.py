"""Take up a run that the store has, to finish it or to clean up after it."""

import time
from contextlib import suppress
from pathlib import Path

from farm import progress
from farm.cache.session import CacheSession
from farm.config.lock import Lock
from farm.config.settings import Settings
from farm.errors import InputError
from farm.execution.context import RunContext
from farm.execution.controller import ASKED
from farm.execution.local_state import (
    PrivateState,
    cell_folder,
    controlling,
    has_controller,
    load_journal,
    run_folder,
)
from farm.execution.session import Options, Show, carry_out
from farm.files import remove_tree
from farm.inputs.package_index import PackageIndex
from farm.model.records import FINAL, UNFINISHED, CellRecord, RunRecord
from farm.planning.pinning import Pinning, stored_lock
from farm.pools import open_pools
from farm.store.runs import Damaged, Runs
from farm.wheels.signing import load_signer


def stored_context(run: str, settings: Settings, runs: Runs, options: Options) -> RunContext:
    plan, private = runs.plan(run), PrivateState.load(run)
    beside = Path(private.matrix_file or "")
    # Away from the matrix file, what tests still need is pinned in a lock of the run's own.
    lock = Lock(beside, options.locked).load() if beside.is_file() else stored_lock(plan, run_folder(run))
    pinning = Pinning(lock, PackageIndex(settings.config.mirrors.pypi))
    cache = CacheSession(settings, options.no_cache, private.cache_token, private.cache_port)
    return RunContext(run, plan, runs, run_folder(run), cache, pinning)


def resume(
    stored: RunRecord,
    settings: Settings,
    runs: Runs,
    show: Show,
    *,
    max_cost: float | None = None,
    cancel: bool = False,
) -> RunRecord:
    """Adopt the jobs that still run, and do what is left. With `cancel`, only clean up."""
    run = stored.run
    is_whole = all(cell.status in FINAL for cell in stored.cells)
    if stored.is_over and is_whole:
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
        private = PrivateState.load(run)
        private.save(run)
        context = stored_context(run, settings, runs, options)
        context.signer = None if cancel or record.verifies else load_signer(settings)
        pools = open_pools(settings, run, context.folder / "pools", stored_lock(context.plan, context.folder))
        if gone := {machine.pool for machine in record.unreleased} - pools.keys():
            raise InputError(f"The run has machines in the pool {min(gone)!r}.", "Give its --config.")
        runs.forget_cancel(run)
        attempts, cancelled = settings.config.attempts, ASKED if cancel else None
        return carry_out(
            context,
            pools,
            record,
            private,
            options=options,
            attempts=attempts,
            show=show,
            cancelled=cancelled,
        )


def _reopened(cell: CellRecord, run: str, runs: Runs, cancel: bool) -> CellRecord:
    """A cell that passed or failed stays so. Any other gets another go, unless the run is being cancelled."""
    with suppress(Damaged):
        if cell.status in UNFINISHED and (ended := runs.cell(run, cell.id)):
            # An end from before an earlier `farm resume` has fewer attempts.
            cell = ended if len(ended.spans) >= len(cell.spans) else cell
            if cell.status in FINAL:
                remove_tree(cell_folder(run, cell.id))
    if cell.status in ("error", "cancelled") and not cancel:
        return cell.model_copy(update={"status": "pending", "reason": None})
    return cell


def cancel(record: RunRecord, settings: Settings, runs: Runs) -> RunRecord:
    """Ask the run's controller to stop. Without one, do its cleaning up."""
    if has_controller(record):
        runs.ask_to_cancel(record.run)
        progress.note(f"Waiting for the controller of {record.run} to stop")
    while has_controller(record):
        time.sleep(0.5)
        record = runs.find(record.run)
    record = runs.find(record.run)
    if record.is_over:
        return record
    return resume(record, settings, runs, lambda _: None, cancel=True)
