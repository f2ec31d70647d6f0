"""Build a run's cells again, from the store alone, in a run of their own and in other circumstances."""

import time
from collections.abc import Mapping
from dataclasses import replace

from farm import progress
from farm.config.settings import Settings
from farm.errors import FarmError, InputError, ignoring
from farm.execution.local_state import PrivateState, run_folder
from farm.execution.run import Options, Show, open_run
from farm.images.conda.layout import ASSEMBLY
from farm.images.locks import require_assembly
from farm.model.plan import BUILD, CellPlan, RunPlan, Stage
from farm.model.records import Result, RunRecord
from farm.planning.pinning import stored_lock
from farm.pools import offers_of
from farm.pools.base import Offer
from farm.store.runs import Runs, new_run_id

# Zip files tell the time in steps of two seconds.
_LEAST_PAUSE = 2.0


def rebuild(
    original: str,
    results: Mapping[str, Result],
    settings: Settings,
    runs: Runs,
    show: Show,
    max_cost: float | None,
) -> RunRecord:
    """`results` are by cell. Cells that share a wheel get one rebuild between them."""
    id, first_plan = new_run_id(), runs.plan(original)
    for image in (first_plan.images[result.job.image] for result in results.values()):
        # Refused here, it leaves no failed rebuild behind that would count against the cells.
        if image.layers:
            require_assembly(image, ASSEMBLY)
    options, lock = (
        Options(rebuild=True, no_cache=True, max_cost=max_cost),
        stored_lock(first_plan, run_folder(id)),
    )
    with open_run(id, settings, runs, options, lock, PrivateState()) as run:
        cells = _cells(first_plan, results, offers_of(run.pools), settings, runs)
        count = len(cells)
        progress.note(f"Verification {id}: building {count} cell{'s' * (count != 1)} again, with no cache")
        since = time.time() - max(result.ended for result in results.values())
        time.sleep(min(max(_LEAST_PAUSE - since, 0), _LEAST_PAUSE))
        return run.start(run.context(replace(first_plan, cells=cells, verifies=original)), show)


def _cells(
    plan: RunPlan, results: Mapping[str, Result], offers: Mapping[str, Offer], settings: Settings, runs: Runs
) -> tuple[CellPlan, ...]:
    builders: dict[str, CellPlan] = {}
    for cell in plan.cells:
        result = results.get(cell.id)
        if result and (result.built_by == cell.id or result.job.key not in builders):
            builders[result.job.key] = cell
    cells = []
    for cell in builders.values():
        result, pool = results[cell.id], _pool(cell, offers)
        side_by_side = offers[pool].slots > 1 and len(builders) > offers[pool].machines
        limits = replace(cell.build.job.limits, cpus=_other_count(result.cpus, side_by_side))
        # With fewer cores and no cache, the same work takes longer.
        limits = replace(limits, timeout=2 * limits.timeout, silence=2 * limits.silence)
        job = replace(result.job, limits=limits)
        if job.runner_key and job.runner_key == cell.build.job.runner_key:
            # It makes the same bytes, and the store keeps it for as long as it keeps this run.
            job = replace(job, runner=cell.build.job.runner)
        stage = Stage(BUILD, job, pool)
        # A cloud's machines are new anyway, and the local pool has only one.
        avoided_machine = _first_machine(result, runs) if str(settings.pools[pool].kind) == "ssh" else None
        cells.append(CellPlan(cell.id, cell.values, (stage,), avoided_machine=avoided_machine))
    return tuple(cells)


def _pool(cell: CellPlan, offers: Mapping[str, Offer]) -> str:
    """The config need not be the one that the run had."""
    platform = cell.values["platform"]
    if not (fitting := [name for name, offer in offers.items() if offer.platform == platform]):
        advice = "Give a --config that has one, or leave those cells out with --only."
        raise InputError(f"No pool has {platform} machines, so {cell.id} cannot be built again.", advice)
    return cell.build.pool if cell.build.pool in fitting else fitting[0]


def _other_count(cpus: int, side_by_side: bool) -> int:
    """A machine that has fewer gives what it has."""
    if cpus <= 1:
        return 2
    return cpus // 2 if side_by_side else cpus - 1


def _first_machine(result: Result, runs: Runs) -> str | None:
    with ignoring(FarmError):
        if record := runs.run(result.built_in):
            spans = [span for cell in record.cells if cell.id == result.built_by for span in cell.spans]
            names = [span.machine for span in spans if span.stage == BUILD]
            return next((m.description for m in record.machines if m.name in names[-1:]), None)
    return None
