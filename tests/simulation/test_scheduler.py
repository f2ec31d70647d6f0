"""The real scheduler in a simulated world. FARM_SIMULATION_SEEDS asks for more than CI's share."""

import os
import random
from collections import Counter

import pytest

from farm.pools.base import Offer
from farm.scheduling import events as e
from farm.scheduling.cache_groups import Families
from farm.scheduling.scheduler import Rules, Scheduler
from farm.scheduling.tasks import Hold, Need, Task
from tests.simulation.world import Cell, World, calm_run, random_run

SEEDS = int(os.environ.get("FARM_SIMULATION_SEEDS", "400"))
# A job left on an adopted machine; a shared wheel's cell that moves between two pools' queues.
RARE_SEEDS = (4875, 6940)


def test_no_seed_breaks_an_invariant():
    faults = Counter()
    for seed in [*range(SEEDS), *RARE_SEEDS]:
        try:
            faults += random_run(seed).run().faults
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert set(faults) == {"launch", "start", "log", "upload", "release", "controller", "cancel"}


class ForgetsFailedLaunches(Scheduler):
    def _machine_failed(self, event):
        super()._machine_failed(event)
        if e.Release(event.machine) in self._actions:
            self._actions.remove(e.Release(event.machine))
            self._machine_released(e.MachineReleased(event.machine))


class IgnoresReleasesUnderWay(Scheduler):
    def _resize(self, pool, fleet):
        releasing, fleet.releasing = fleet.releasing, set()
        super()._resize(pool, fleet)
        fleet.releasing |= releasing


class RetriesFailedBuilds(Scheduler):
    def _job_ended(self, task, event):
        super()._job_ended(task, e.JobEnded(event.cell, "lost") if event.outcome == "failed" else event)


class LeavesFollowersWaiting(Scheduler):
    def _free(self, tasks):
        pass


@pytest.mark.parametrize(
    ("faulty", "caught"),
    [
        (ForgetsFailedLaunches, "has . machines|outlived"),
        (IgnoresReleasesUnderWay, "has . machines"),
        (RetriesFailedBuilds, "tried again|is error"),
        (LeavesFollowersWaiting, "stuck"),
    ],
)
def test_a_planted_fault_is_caught(faulty, caught):
    def simulate():
        for seed in range(400):
            world = random_run(seed)
            world.scheduler_class = faulty
            world.run()

    with pytest.raises(AssertionError, match=caught):
        simulate()


def start_times(cells, slots):
    world = World(cells, {"pool": Offer("linux_x86_64", 1, slots, 8, 1 << 35)}, Rules(), random.Random(0), 0)
    starts = world.run().starts
    return {order.cell: round(time - starts[0][0]) for time, order in starts}


def cell(name, seconds, cache_group, hold=Hold.WHILE_BUSY):
    return Cell(name, [Need("build", "pool")], seconds, cache_group, hold)


def test_one_cell_leads_its_family_while_unrelated_ones_fill_the_other_slots():
    cells = [cell("leader", 1000, 1), cell("follower", 1000, 1), cell("short", 10, 2), cell("long", 500, 3)]
    assert start_times(cells, slots=2) == {"leader": 0, "long": 0, "short": 500, "follower": 900}


def test_followers_that_may_share_nothing_do_not_wait_for_long():
    cells = [cell("leader", 9000, 1), cell("unknown", 10, 1, Hold.A_WHILE), cell("apart", 10, 1, Hold.NEVER)]
    times = start_times(cells, slots=3)
    assert times["apart"] == 0
    assert Families.PATIENCE <= times["unknown"] <= Families.PATIENCE + 60


def test_a_leader_that_leaves_cores_idle_lets_one_follower_go():
    tasks = [Task(name, [Need("build", "pool")], cache_group=1, hold=Hold.WHILE_BUSY) for name in "abc"]
    scheduler = Scheduler(tasks, {"pool": Offer("linux_x86_64", 1, 3)}, Rules(), lambda: "machine")
    scheduler.start(0)
    events = [e.MachineReady("machine", 8, 1 << 35), e.LeavesCoresIdle("a"), e.Compiled("a")]
    assert [[start.cell for start in scheduler.handle(event, 1)] for event in events] == [["a"], ["b"], ["c"]]


def test_machines_start_in_parallel_only_for_work_and_take_further_cells():
    assert calm_run(5, machines=200).run().most_machines <= 5
    world = calm_run(1000, machines=200).run()
    assert world.most_machines == 200
    assert len({order.machine for _, order in world.starts}) < 400
