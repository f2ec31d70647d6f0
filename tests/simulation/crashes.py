"""Controllers that crash and are resumed, around the real recovery, scheduler and cell states.

Each order is a generator, which yields after every change to the store, the controller's disk or a machine.
Those of one controller take turns at random, and a crash drops them all.
"""

import itertools
import random
from functools import cache
from types import SimpleNamespace

from farm.execution import recovery
from farm.execution.cell.state import CellState, Phase
from farm.execution.machines import Machines
from farm.execution.recovery import Place
from farm.model.job import Limits
from farm.model.plan import BUILD, CellPlan, Stage
from farm.model.records import FINAL, UNFINISHED, CellRecord, Result, RunRecord, StoredFile
from farm.pools.base import Offer
from farm.scheduling import events as e
from farm.scheduling.scheduler import Rules, Scheduler

RUN, EARLIER = "this", "earlier"
_JOB = SimpleNamespace(image="image", limits=Limits(1, 1))
_RESULT = Result.model_construct(job=_JOB)
_NO_FILES = SimpleNamespace(
    log=SimpleNamespace(unlink=lambda missing_ok: None),
    log_size=lambda: 0,
    add_to_log=lambda text: None,
    set_log_aside=lambda start, name: None,
)


@cache
def _plan(variant, minor, stage_count):
    values = {"python": f"3.{minor}", "platform": "linux_x86_64", "variant": variant}
    stages = tuple(Stage(name, _JOB, "pool") for name in (BUILD, "test", "gpu-test")[:stage_count])
    return CellPlan(f"cp3{minor}-{variant}", values, stages, sharing_key=variant)


class World:
    """All that outlives a controller, and the books by which the run is judged."""

    def __init__(self, seed):
        chance = self.chance = random.Random(seed)
        self.plans, self.pure = {}, set()
        for variant in "ab"[: chance.randint(1, 2)]:
            stage_count, is_pure = chance.randint(1, 3), chance.random() < 0.5
            for minor in range(11, chance.randint(12, 14)):
                plan = _plan(variant, minor, stage_count)
                self.plans[plan.id] = plan
                self.pure |= {plan.id} if is_pure and chance.random() < 0.8 else set()
        self.offer = Offer("linux_x86_64", chance.randint(1, 3), chance.randint(1, 2), 8, 1 << 35)
        self.rebuild, self.fault_rate = chance.random() < 0.2, chance.choice([0, 0, 0.1])
        self.broken = {id for id in self.plans if chance.random() < 0.1}
        """The cells whose last stage fails."""
        self.clock, self.crashed_after = itertools.count(1), []

        cells = [CellRecord(id=id) for id in self.plans]
        self.stored = RunRecord(run=RUN, started=0, updated=0, cells=cells)
        self.files, self.by_key, self.results, self.ends = {}, {}, {}, {}
        self.journal, self.unstored = None, {}
        self.machines = {}
        """Those that cost money, each with the wheels of its jobs by their names."""

        self.ever_stored, self.tested = set(), set()
        self.owed = {}
        """The machine of each cell's build that must not be lost, or None once the disk has it."""
        for id in (id for id in self.plans if chance.random() < 0.3):
            result = self.by_key[id] = self.new_result(id, EARLIER)
            self.files[EARLIER, id] = result.wheels
            self.ever_stored |= set() if self.rebuild else {id}

    def new_result(self, id, run=RUN):
        python = id.partition("-")[0]
        tag = "py3-none-any" if id in self.pure else f"{python}-{python}-linux_x86_64"
        wheel = StoredFile(name=f"tiny-1-{tag}.whl", sha256=str(next(self.clock)), size=1)
        origin = {"run": run, "cell": id, "built_in": run, "built_by": id}
        return _RESULT.model_copy(update={**origin, "wheels": [wheel], "shareable": id in self.pure})

    def strikes(self):
        return self.chance.random() < self.fault_rate

    def excuse(self, machine=None):
        """The builds on this machine, or on all, may be lost."""
        self.owed = {id: at for id, at in self.owed.items() if not at or (machine and at != machine)}

    def run(self, lives=None):
        """`lives` are the numbers of steps after which the controllers crash. The last goes on to the end."""
        chance, longest = self.chance, 20 * len(self.plans)
        for life in lives or [chance.randint(1, longest) for _ in range(chance.randint(1, 3))]:
            is_cancel = bool(self.crashed_after) and chance.random() < 0.1
            if Controller(self, is_cancel).run(life) and self.is_whole():
                break
        self.fault_rate = 0
        if not self.is_whole():
            Controller(self, cancel=False).run(None)
        self.judge()
        return self

    def is_whole(self):
        return self.stored.is_over and all(cell.status in FINAL for cell in self.stored.cells)

    def judge(self):
        assert not self.machines, f"leaked a machine: {list(self.machines)}"
        for cell in self.stored.cells:
            tests = [stage.name for stage in self.plans[cell.id].stages[1:]]
            if cell.id in self.broken:
                assert cell.status in FINAL
                continue
            assert cell.status == "passed", f"lost a wheel: {cell.id} is {cell.status}"
            assert cell.wheels == self.files.get((RUN, cell.id)), f"lost a wheel: the store lacks {cell.id}'s"
            untested = [name for name in tests if (cell.id, name, cell.wheels[0].sha256) not in self.tested]
            assert not untested, f"{cell.id} passed with wheels that had no {untested}"


class Cell:
    def __init__(self, plan, record, save):
        self.plan, self.is_stopped = plan, False
        self.state = CellState(RUN, record, _NO_FILES, lambda _: None, lambda _: save())

    record = property(lambda self: self.state.record)
    result = property(lambda self: self.state.result)

    def stages_left(self):
        if not self.result:
            return list(self.plan.stages)
        return [stage for stage in self.plan.stages[1:] if stage.name not in self.result.passed_tests]

    def have(self, result):
        shared = result.built_by if result.built_by != self.plan.id else None
        result = result.model_copy(update={"run": RUN, "cell": self.plan.id})
        origin = {"reused": result.built_in != RUN, "shared_from": shared}
        self.state.enter(Phase.BUILT, result, held_wheels=result.wheels, **origin)


class Controller:
    def __init__(self, world, cancel):
        self.world, self.cancel, self.workers, self.now = world, cancel, [], 1.0
        record = recovery.newest(world.journal, world.stored)
        ends = {c.id: world.ends[c.id] for c in record.cells if c.status in UNFINISHED and c.id in world.ends}
        self.record = recovery.reopened(record, ends, cancel)
        self.cells = {c.id: Cell(world.plans[c.id], c, self.write_journal) for c in self.record.cells}
        self.machines = Machines(RUN, {"pool": SimpleNamespace(offer=lambda: world.offer)}, record.machines)
        self.launching = set()
        if cancel:
            world.excuse()

    def run(self, life):
        """Whether it lived to the end."""
        for count, step in enumerate(self.steps(), 1):
            assert count < 5000, "the run is stuck"
            if count == life:
                self.world.crashed_after.append(step)
                return False
        return True

    def snapshot(self, **more):
        cells, machines = [cell.record for cell in self.cells.values()], list(self.machines.records.values())
        update = {"cells": cells, "machines": machines, "updated": next(self.world.clock), **more}
        return self.record.model_copy(update=update)

    def write_journal(self, **more):
        self.world.journal = self.snapshot(**more)

    def steps(self):
        world, cells = self.world, list(self.cells.values())
        if not self.cancel:
            for cell in cells:
                yield from self.reuse(cell)
            for id, leader in recovery.wheels_to_share(cells).items():
                yield from self.share(e.Share(id, leader))
        tasks = recovery.tasks_left(cells, {}, self.served_by, cache_is_on=True)
        world.stored = self.record
        yield "run recorded"
        inherited = recovery.machines_left(self.record.machines)
        self.scheduler = Scheduler(tasks, {"pool": world.offer}, Rules(), self.machines.new_name, inherited)
        self.obey(self.scheduler.start(self.now, "cancelled" if self.cancel else None))
        while not self.scheduler.done:
            if world.chance.random() < 0.03:
                world.stored = self.snapshot()
                yield "heartbeat"
            if not self.workers:
                self.now += 60
                self.tell(e.Tick())
                yield "waiting"
                continue
            worker = world.chance.choice(self.workers)
            try:
                yield next(worker)
            except StopIteration as end:
                self.workers.remove(worker)
                self.tell(end.value)
        self.write_journal(ended=1)
        yield "end journalled"
        world.stored = world.journal

    def tell(self, event):
        if isinstance(event, e.MachineReady | e.MachineReleased):
            self.machines.note(event, self.now)
        self.obey(self.scheduler.handle(event, self.now))

    def obey(self, orders):
        for order in orders:
            if isinstance(order, e.Abort):
                self.cells[order.cell].is_stopped = True
                continue
            if isinstance(order, e.Acquire):
                self.machines.intend(order)
                self.launching.add(order.machine)
            elif isinstance(order, e.Start):
                self.cells[order.cell].is_stopped = False
            self.workers.append(getattr(self, type(order).__name__.lower())(order))

    def served_by(self, plan, result):
        group = (other for other in self.world.plans.values() if other.sharing_key == plan.sharing_key)
        return frozenset(other.id for other in group if result.shareable)

    def reuse(self, cell):
        world, id = self.world, cell.plan.id
        if cell.record.status not in UNFINISHED:
            if (found := world.results.get(id)) and found.shareable:
                cell.state.enter(Phase.ENDED, found)
            return
        held = {
            Place.THIS_RUN: world.results,
            Place.UNSTORED: world.unstored,
            Place.EARLIER_RUNS: world.by_key,
        }
        place = next((p for p in recovery.places_to_look(cell.record, world.rebuild) if id in held[p]), None)
        found = place and held[place][id]
        if place is Place.UNSTORED:
            yield from self.upload(found)
        if not found or world.files.get((found.run, id)) != found.wheels:
            return
        world.files[RUN, id], before = found.wheels, cell.record
        yield "reused files copied"
        cell.have(found)
        if outcome := recovery.end_of_last_job(RUN, before, found, cell.stages_left()):
            cell.state.end_attempt(outcome, None)
        if place is not Place.THIS_RUN and cell.stages_left():
            world.results[id] = cell.result
            yield "reused result stored"
        if before.spans:
            world.unstored.pop(id, None)

    def upload(self, result):
        world, id = self.world, result.cell
        world.files[RUN, id] = result.wheels
        yield "wheels uploaded"
        world.results[id] = result
        world.ever_stored.add(id)
        yield "result stored"
        world.by_key[id] = result
        yield "key stored"
        del world.unstored[id]
        yield "upload tidied"

    def acquire(self, order):
        world, name = self.world, order.machine
        self.write_journal()
        yield "machine journalled"
        # A launch whose reply is lost leaves a machine all the same.
        has_failed = not order.adopt and world.strikes()
        if not order.adopt:
            assert name not in world.machines, f"{name} is launched twice"
            world.machines[name] = {}
            yield "machine launched"
        self.launching.remove(name)
        if has_failed or name not in world.machines:
            return e.MachineFailed(name, "no answer")
        return e.MachineReady(name, 8, 1 << 35)

    def release(self, order):
        while order.machine in self.launching:
            yield "waiting"
        self.world.machines.pop(order.machine, None)
        yield "machine released"
        return e.MachineReleased(order.machine)

    def start(self, order):
        cell = self.cells[order.cell]
        span = cell.record.spans[-1] if order.reattach else cell.state.begin_attempt(order)
        cell.state.enter(Phase.BUILDING if order.stage == BUILD else Phase.TESTING)
        yield "job journalled"
        outcome = yield from self.attempt(cell, order, span.name)
        cell.state.enter(Phase.BUILT if cell.result else Phase.UNBUILT)
        self.world.machines.get(order.machine, {}).pop(span.name, None)
        yield "job removed"
        cell.state.end_attempt(outcome, None)
        serves = self.served_by(cell.plan, cell.result) if cell.result else frozenset()
        return e.JobEnded(order.cell, outcome, outcome, serves)

    def attempt(self, cell, order, name):
        world, id, is_build = self.world, order.cell, order.stage == BUILD
        fails = id in world.broken and order.stage == cell.plan.stages[-1].name
        if not order.reattach and order.machine in world.machines:
            if is_build:
                assert id not in world.ever_stored, f"built twice: {id} was stored"
                assert id not in world.owed, f"lost a wheel: {id} was built, and is built again"
                world.owed |= {} if fails else {id: order.machine}
            world.machines[order.machine][name] = world.new_result(id) if is_build else cell.result
            yield "job started"
        if world.strikes():
            world.machines.pop(order.machine, None)
            world.excuse(order.machine)
        if is_build and id not in world.pure and name in world.machines.get(order.machine, ()):
            self.tell(e.Compiled(id))
        yield "job running"
        if order.machine not in world.machines:
            return "machine lost"
        if cell.is_stopped:
            return "stopped"
        if not (result := world.machines[order.machine].get(name)):
            return "lost"
        if fails:
            return "failed"
        if not is_build:
            world.tested.add((id, order.stage, result.wheels[0].sha256))
            passed = [*cell.result.passed_tests, order.stage]
            cell.state.enter(Phase.BUILT, cell.result.model_copy(update={"passed_tests": passed}))
            world.results[id] = cell.result
            yield "test stored"
            return "passed"
        cell.state.enter(Phase.CHECKING)
        cell.state.enter(Phase.STORING)
        world.unstored[id], world.owed[id] = result, None
        yield "build kept on disk"
        if world.strikes():
            return "refused"
        yield from self.upload(result)
        cell.have(result)
        return "passed"

    def share(self, order):
        world, cell, theirs = self.world, self.cells[order.cell], self.cells[order.leader].result
        cell.state.end_attempt("stopped", None)
        if cell.result:
            cell.state.enter(Phase.UNBUILT, held_wheels=[])
            if order.cell in world.by_key and world.by_key[order.cell].run == RUN:
                del world.by_key[order.cell]
            del world.files[RUN, order.cell]
            yield "own wheels deleted"
        world.files[RUN, order.cell] = theirs.wheels
        yield "shared files copied"
        cell.have(theirs.model_copy(update={"passed_tests": []}))
        world.results[order.cell] = cell.result
        yield "shared result stored"
        return e.JobEnded(order.cell, "passed")

    def finish(self, order):
        world, cell = self.world, self.cells[order.cell]
        cell.state.end_attempt("stopped", order.reason)
        end = {"status": order.status, "wheels": cell.result.wheels if order.status == "passed" else []}
        if cell.result:
            world.results[order.cell] = cell.result
            if not cell.record.shared_from:
                world.by_key[order.cell] = cell.result
            yield "last result stored"
        world.ends[order.cell] = cell.record.model_copy(update=end)
        yield "cell stored"
        cell.state.enter(Phase.ENDED, **end)
        return e.CellStored(order.cell)
