"""Start a new run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from farm.cache.session import CacheSession
from farm.config.lock import Lock
from farm.config.settings import Site
from farm.execution.context import Workshop
from farm.execution.local_state import Notes, controlling, run_folder
from farm.execution.session import Options, Show, carry_out, first_record
from farm.files import remove_tree
from farm.model.records import RunRecord
from farm.planning.pinning import with_pins
from farm.planning.planner import Planner
from farm.planning.project_id import project_of
from farm.pools import offers_of, open_pools
from farm.pools.base import Pool
from farm.progress import Progress
from farm.store.nightlies import nightly_date
from farm.store.runs import Runs, new_run_id
from farm.wheels.signing import load_signer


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
    offers = offers_of(pools)
    notes = Notes(matrix_file=str(matrix_file.absolute()))
    cache = CacheSession(site, options.no_cache, notes.cache_token)
    project = project_of(matrix_file)
    planner = Planner(matrix_file, site, offers, progress, lock, locking=True, running=True)
    nightly = partial(nightly_date, runs.store) if options.nightly else None
    planned = planner.plan(only, no_cache=options.no_cache, nightly=nightly)
    for name in {stage.pool for cell in planned.plan.cells for stage in cell.stages if stage.pool}:
        pools[name].pin()
    planned.pinning.save()
    archives = {digest: snapshot.archive for digest, snapshot in planned.snapshots.items()}
    plan = with_pins(planned.plan, lock)
    if any(cell.gates.like for cell in plan.cells):
        from farm.planning.releases import pin_releases

        plan = replace(plan, releases=pin_releases(planned, matrix_file, progress))
    shop = Workshop(run, plan, runs, run_folder(run), cache, planned.pinning, progress, archives)
    shop.signer = signer
    count = len(plan.cells)
    progress.note(f"Run {run}: {count} cell{'s' * (count != 1)}")
    return start(shop, pools, notes, options, site.config.attempts, show, project.id if project else None)


def start(
    shop: Workshop,
    pools: Mapping[str, Pool],
    notes: Notes,
    options: Options,
    attempts: int,
    show: Show,
    project_id: str | None = None,
) -> RunRecord:
    """Carry out a new run. One that never began leaves nothing behind."""
    with controlling(shop.run):
        try:
            record = first_record(shop, options).model_copy(update={"project_id": project_id})
            return carry_out(shop, pools, record, notes, options=options, attempts=attempts, show=show)
        finally:
            if not (shop.folder / "run.json").exists():
                remove_tree(shop.folder)
