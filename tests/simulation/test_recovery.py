"""A crash at any step loses no wheel, leaks no machine, and builds nothing twice that was stored."""

import inspect
import itertools
import re

import pytest

from farm.execution import recovery
from farm.execution.recovery import Place, places_to_look, tasks_left
from tests.simulation import crashes
from tests.simulation.crashes import World

EVERY_STEP = set(re.findall(r'yield "(.*)"', inspect.getsource(crashes)))


def simulate(seeds):
    """Returns the steps after which a controller crashed."""
    steps = set()
    for seed in seeds:
        try:
            steps.update(World(seed).run().crashed_after)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    return steps


def test_no_seed_loses_a_wheel_leaks_a_machine_or_builds_twice():
    assert simulate(range(500)) >= EVERY_STEP - {"own wheels deleted"}


@pytest.mark.real  # It needs only Python, but takes too long for the default tier.
def test_nor_does_any_of_10_000_which_crash_after_every_kind_of_step():
    assert simulate(range(10_000)) == EVERY_STEP


@pytest.mark.parametrize("seed", range(3))
def test_a_run_survives_a_crash_after_each_of_its_steps(seed):
    steps = next(life for life in itertools.count(1) if not World(seed).run([life]).crashed_after)
    assert steps > 10


def not_looking_in(*left_out):
    return lambda *arguments: [place for place in places_to_look(*arguments) if place not in left_out]


def adopting_no_job(*arguments, **options):
    tasks = tasks_left(*arguments, **options)
    for task in tasks:
        task.running_on = None
    return tasks


def only_ready_machines(machines):
    return {machine.name: machine.pool for machine in machines if machine.ready and not machine.released}


@pytest.mark.parametrize(
    ("decision", "faulty", "caught"),
    [
        ("places_to_look", not_looking_in(Place.UNSTORED), "lost a wheel"),
        ("tasks_left", adopting_no_job, "lost a wheel"),
        ("reopened", lambda record, ends, cancel: record, "lost a wheel"),
        ("machines_left", only_ready_machines, "leaked a machine"),
        ("newest", lambda journal, stored: stored, "launched twice|lost a wheel|leaked a machine"),
        ("places_to_look", not_looking_in(Place.THIS_RUN), "built twice"),
        ("places_to_look", not_looking_in(Place.EARLIER_RUNS), "built twice"),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, decision, faulty, caught):
    monkeypatch.setattr(recovery, decision, faulty)
    with pytest.raises(AssertionError, match=caught):
        simulate(range(500))
