"""The real scheduler in a simulated world. FARM_SIMULATION_SEEDS asks for more than CI's share."""

import os
import random
from collections import Counter

import pytest

from farm.pools.base import Offer
from farm.scheduling import events as e
from farm.scheduling.scheduler import Rules, Scheduler
from farm.scheduling.tasks import Need, Task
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
    def _free_followers(self, leader):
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


def cell(name, seconds, cache_group, waits=True):
    return Cell(name, [Need("build", "pool")], seconds, cache_group, waits)


def test_one_cell_leads_its_group_while_unrelated_ones_fill_the_other_slots():
    cells = [cell("leader", 1000, 1), cell("follower", 1000, 1), cell("short", 10, 2), cell("long", 500, 3)]
    assert start_times(cells, slots=2) == {"leader": 0, "long": 0, "short": 500, "follower": 900}


def test_a_cell_with_little_to_share_does_not_wait_for_the_leader():
    cells = [cell("leader", 9000, 1), cell("follower", 10, 1), cell("apart", 10, 1, waits=False)]
    assert start_times(cells, slots=3) == {"leader": 0, "apart": 0, "follower": 8100}


def test_all_followers_start_when_their_leader_has_compiled():
    tasks = [Task(name, [Need("build", "pool")], cache_group=1) for name in "abc"]
    scheduler = Scheduler(tasks, {"pool": Offer("linux_x86_64", 1, 3)}, Rules(), lambda: "machine")
    scheduler.start(0)
    events = [e.MachineReady("machine", 8, 1 << 35), e.Tick(), e.Compiled("a")]
    assert [[start.cell for start in scheduler.handle(event, 1)] for event in events] == [
        ["a"],
        [],
        ["b", "c"],
    ]


def test_machines_start_in_parallel_only_for_work_and_take_further_cells():
    assert calm_run(5, machines=200).run().most_machines <= 5
    world = calm_run(1000, machines=200).run()
    assert world.most_machines == 200
    assert len({order.machine for _, order in world.starts}) < 400
