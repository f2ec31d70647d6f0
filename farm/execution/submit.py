"""Start a new run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from farm import progress
from farm.cache.session import CacheSession
from farm.config.lock import Lock
from farm.config.settings import Settings
from farm.execution.context import RunContext
from farm.execution.local_state import PrivateState, controlling, run_folder
from farm.execution.session import Options, Show, carry_out, first_record
from farm.files import remove_tree
from farm.model.records import RunRecord
from farm.planning.pinning import with_pins
from farm.planning.planner import Planner
from farm.planning.project_id import project_of
from farm.pools import offers_of, open_pools
from farm.pools.base import Pool
from farm.store.nightlies import nightly_date
from farm.store.runs import Runs, new_run_id
from farm.wheels.signing import load_signer


def submit(
    matrix_file: Path,
    settings: Settings,
    runs: Runs,
    only: Sequence[str],
    options: Options,
    show: Show,
) -> RunRecord:
    run, signer = new_run_id(), load_signer(settings)
    lock = Lock(matrix_file, options.locked).load()
    pools = open_pools(settings, run, run_folder(run) / "pools", lock)
    offers = offers_of(pools)
    private = PrivateState(matrix_file=str(matrix_file.absolute()))
    cache = CacheSession(settings, options.no_cache, private.cache_token)
    project = project_of(matrix_file)
    planner = Planner(matrix_file, settings, offers, lock, locking=True, running=True)
    nightly = partial(nightly_date, runs.store) if options.nightly else None
    planned = planner.plan(only, no_cache=options.no_cache, nightly=nightly)
    for name in {stage.pool for cell in planned.plan.cells for stage in cell.stages if stage.pool}:
        pools[name].pin()
    planned.pinning.save()
    archives = {digest: snapshot.archive for digest, snapshot in planned.snapshots.items()}
    plan = with_pins(planned.plan, lock)
    if any(cell.gates.like for cell in plan.cells):
        from farm.planning.releases import pin_releases

        plan = replace(plan, releases=pin_releases(planned, matrix_file))
    context = RunContext(run, plan, runs, run_folder(run), cache, planned.pinning, archives)
    context.signer = signer
    count = len(plan.cells)
    progress.note(f"Run {run}: {count} cell{'s' * (count != 1)}")
    return start(
        context, pools, private, options, settings.config.attempts, show, project.id if project else None
    )


def start(
    context: RunContext,
    pools: Mapping[str, Pool],
    private: PrivateState,
    options: Options,
    attempts: int,
    show: Show,
    project_id: str | None = None,
) -> RunRecord:
    """Carry out a new run. One that never began leaves nothing behind."""
    with controlling(context.run):
        try:
            record = first_record(context, options).model_copy(update={"project_id": project_id})
            return carry_out(context, pools, record, private, options=options, attempts=attempts, show=show)
        finally:
            if not (context.folder / "run.json").exists():
                remove_tree(context.folder)
