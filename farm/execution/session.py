"""A run from its first record to its last, whether it is new or resumed."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from functools import partial

from farm import progress
from farm.errors import FarmError, InputError
from farm.execution.cell.pipeline import Pipeline
from farm.execution.context import RunContext
from farm.execution.controller import INTERRUPTED, Controller
from farm.execution.local_state import PrivateState, save_journal
from farm.execution.signals import cancelling_on_signals
from farm.files import remove_tree
from farm.model.plan import BUILD, Stage
from farm.model.records import FINAL, UNFINISHED, CellRecord, History, RunRecord, Status
from farm.planning.sharing import same_names, stored_builders
from farm.pools.base import Pool
from farm.scheduling.history import estimate, hold_for, learn
from farm.scheduling.scheduler import Rules
from farm.scheduling.tasks import Need, Task

Show = Callable[[RunRecord], None]
_LOOKUP_THREADS = 16


@dataclass(frozen=True)
class Options:
    rebuild: bool = False
    no_cache: bool = False
    locked: bool = False
    fail_fast: bool = False
    max_cost: float | None = None
    verify: bool = False
    nightly: bool = False


def first_record(context: RunContext, options: Options) -> RunRecord:
    now, plan = time.time(), context.plan
    cells = [
        CellRecord(
            id=cell.id,
            values=cell.values,
            image=cell.build.job.image,
            key=cell.build.job.key,
            must_reproduce=options.verify or cell.gates.reproducible,
        )
        for cell in plan.cells
    ]
    source = {**plan.source.origin, "digest": plan.source.digest}
    return RunRecord(
        run=context.run,
        project=plan.project,
        started=now,
        updated=now,
        source=source,
        options=asdict(options),
        cells=cells,
        verifies=plan.verifies,
    )


def carry_out(
    context: RunContext,
    pools: Mapping[str, Pool],
    record: RunRecord,
    private: PrivateState,
    *,
    options: Options,
    attempts: int,
    show: Show,
    cancelled: str | None = None,
) -> RunRecord:
    """Bring every unfinished cell to its end, and release every machine. The caller is `controlling`."""
    controller = Controller(context, pools, record, show)
    cells = [cell for cell in controller.cells.values() if cell.record.status in UNFINISHED]
    with cancelling_on_signals(controller, context), closing(context.cache):
        if not cancelled:
            ended = [cell for cell in controller.cells.values() if cell.record.status in FINAL]
            _reuse(cells, ended, options.rebuild or options.no_cache)
        history = context.runs.history(context.plan.project)
        tasks = _tasks(controller, cells, history, context.cache.is_on)
        if not cancelled:
            _prepare(context, pools, cells, tasks, private)
        context.runs.save_plan(context.run, context.plan)
        context.runs.save_run(record)
        record = controller.run(tasks, Rules(attempts, options.fail_fast), options.max_cost, cancelled)
        record = _with_name_warnings(record, context)
        record = record.model_copy(update={"status": status_of(record), "ended": time.time()})
        show(record)
        _store_end(
            context, record, partial(learn, run=context.run, cells=cells, followed=controller.followed)
        )
    return record


def _reuse(cells: list[Pipeline], ended: list[Pipeline], rebuild: bool) -> None:
    with ThreadPoolExecutor(_LOOKUP_THREADS) as workers:
        list(workers.map(lambda cell: cell.reuse(rebuild), cells))
        open_groups = {cell.plan.wheel_group for cell in cells if cell.plan.sharing_key}
        list(workers.map(Pipeline.recall, (cell for cell in ended if cell.plan.wheel_group in open_groups)))
        by_id = {cell.plan.id: cell for cell in (*ended, *cells)}
        results = {id: cell.result for id, cell in by_id.items() if cell.result}
        settled = {cell.plan.id for cell in (*ended, *filter(_is_settled, cells))}
        chosen = stored_builders((cell.plan for cell in by_id.values()), results, settled)
        list(workers.map(lambda id: by_id[id].share(by_id[chosen[id]], may_skip_tests=not rebuild), chosen))


def _is_settled(cell: Pipeline) -> bool:
    """Whether it keeps the wheels that it has."""
    is_tested = any(span.stage != BUILD for span in cell.record.spans)
    return bool(cell.result and (cell.record.shared_from or is_tested))


def _need(stage: Stage) -> Need:
    return Need(stage.name, str(stage.pool), stage.job.limits.cpus, stage.job.limits.memory)


def _tasks(controller: Controller, cells: list[Pipeline], history: History, cache_is_on: bool) -> list[Task]:
    known = {cell.plan.id: estimate(history, cell.plan.id) for cell in cells}
    # A cell that has never been built may well be the longest.
    unknown = max(filter(None, known.values()), default=0.0)
    tasks = []
    # The oldest Python leads, since an abi3 wheel serves the later ones.
    for cell in sorted(cells, key=lambda cell: cell.plan.python_order):
        plan, spans = cell.plan, cell.record.spans
        needs = list(map(_need, cell.stages_left()))
        task = Task(plan.id, needs, known[plan.id] or unknown, avoided_machine=plan.avoided_machine)
        if plan.sharing_key and not _is_settled(cell):
            task.wheel_group, task.stages = (
                plan.wheel_group,
                tuple(_need(stage) for stage in plan.stages if stage.pool),
            )
            task.serves = controller.served_by(cell) if cell.result else None
        if not cell.result and not plan.little_to_share:
            task.cache_group = plan.cache_group
            task.hold = hold_for(history.cells.get(plan.id), bool(plan.sharing_key), cache_is_on)
        if needs and spans and not spans[-1].ended and spans[-1].stage == needs[0].stage:
            task.running_on = spans[-1].machine
        tasks.append(task)
    return tasks


def _prepare(
    context: RunContext,
    pools: Mapping[str, Pool],
    cells: list[Pipeline],
    tasks: list[Task],
    private: PrivateState,
) -> None:
    if gone := {need.pool for task in tasks for need in task.needs} - pools.keys():
        raise InputError(f"The run needs the pool {min(gone)!r}.", "Give the --config that it started with.")
    context.store_inputs([stage.job for cell in cells for stage in cell.plan.stages])
    for digest in {stage.job.source for cell in cells for stage in cell.stages_left()}:
        # From here on, the user may edit the source.
        if digest:
            context.source(digest)
    if any(need.stage == BUILD for task in tasks for need in task.needs):
        context.cache.start()
        private.cache_port = context.cache.port
    private.save(context.run)


def _with_name_warnings(record: RunRecord, context: RunContext) -> RunRecord:
    """Only the whole run shows that two cells have different wheels of one name."""
    cells, plans = {cell.id: cell for cell in record.cells}, {plan.id: plan for plan in context.plan.cells}
    for id, flaw in () if record.verifies else list(same_names(plans.values(), cells)):
        if flaw.check not in plans[id].ignored_checks and str(flaw) not in cells[id].warnings:
            cells[id] = cells[id].model_copy(update={"warnings": [*cells[id].warnings, str(flaw)]})
    return record.model_copy(update={"cells": list(cells.values())})


def status_of(record: RunRecord) -> Status:
    statuses = {cell.status for cell in record.cells}
    if record.reason == INTERRUPTED and "cancelled" in statuses:
        return "cancelled"
    worst: tuple[Status, ...] = ("failed", "error", "cancelled")
    return next((status for status in worst if status in statuses), "passed")


def _store_end(context: RunContext, record: RunRecord, lessons: Callable[[History], History]) -> None:
    with suppress(OSError):
        save_journal(record)
    try:
        context.runs.save_run(record)
    except FarmError as error:
        progress.warn(f"The run's end is not in the store: {error} Then run `farm resume {context.run}`.")
        return
    # History only makes later runs quicker.
    with suppress(FarmError):
        if not record.verifies:
            context.runs.update_history(context.plan.project, lessons)
    if not record.unreleased and not any(context.folder.glob("cells/*")):
        remove_tree(context.folder)
