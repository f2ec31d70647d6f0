"""A resumed cell ends with the wheels that it would have had, and those are the ones that were tested."""

import json
import zipfile

import pytest

from farm.execution.crash_points import Point
from tests.rigs.cli import kill
from tests.rigs.deaths import die_at
from tests.rigs.files import change_a_byte
from tests.rigs.tiny import MAKE, script
from tests.rigs.waiting import while_running
from tests.run.cases import stages

NEVER_THE_SAME = f"{MAKE} --tag cp311-abi3-linux_x86_64 --text T$NUMBER"
PYTHONS = ("3.11", "3.12")


def stored_wheel(farm, run, cell):
    (wheel,) = farm.home.glob(f"store/runs/{run}/{cell}/*.whl")
    return wheel


def assert_tested_what_it_stored(farm, run):
    for cell in run.cells:
        with zipfile.ZipFile(stored_wheel(farm, run.json["run"], cell)) as wheel:
            text = wheel.read("tiny.py").decode()
        assert f"saw {text}" in farm.log(cell)


def kill_while_testing(farm):
    script(
        farm, NEVER_THE_SAME, f"[test]\nrun = {json.dumps(['python -c anything', 'wait'])}", python=PYTHONS
    )
    process = farm.start("submit")
    while_running(process, lambda: farm.running_log().count("saw TEXT") == 2, "both tests run")
    kill(process)
    farm.pool.open()
    return farm("status", "latest", "--json").json["run"]


@pytest.fixture
def first(farm):
    """A run with no tests, whose one wheel serves both Pythons."""
    return script(farm.sandbox("bubblewrap", "slots = 2"), NEVER_THE_SAME, python=PYTHONS).submit()


def test_a_reused_wheel_is_not_built_again(farm, first):
    kill_while_testing(farm)
    run = farm("resume", "latest", "--json")
    assert run.digests == first.digests
    assert [stages(cell) for cell in run.cells.values()] == [["test"], ["test"]]
    assert_tested_what_it_stored(farm, run)


def test_wheels_that_replace_damaged_ones_are_tested_anew(farm, first):
    killed = kill_while_testing(farm)
    for cell in first.cells:
        change_a_byte(stored_wheel(farm, killed, cell))
    run = farm("resume", "latest", "--json")
    assert run.digests != first.digests
    assert_tested_what_it_stored(farm, run)


def test_a_test_of_other_wheels_is_not_adopted_after_a_second_death(farm, first):
    leader, follower = first.cells
    farm.submit("--rebuild", "--only", leader)
    change_a_byte(stored_wheel(farm, kill_while_testing(farm), follower))
    die_at(farm, Point.WHEELS_SHARED, "resume", "latest")
    assert_tested_what_it_stored(farm, farm("resume", "latest", "--json"))


def test_a_cell_shares_the_wheel_of_one_that_ended_before_the_death(farm):
    script(farm, NEVER_THE_SAME, python=PYTHONS)
    die_at(farm, Point.CELL_STORED, stalled=Point.BEFORE_SHARING)
    leader, follower = farm("resume", "latest", "--json").cells.values()
    assert (follower["wheels"], follower["shared_from"]) == (leader["wheels"], leader["id"])


def test_a_rebuild_takes_no_wheel_that_another_run_left_waiting(farm):
    die_at(script(farm, NEVER_THE_SAME), Point.BEFORE_UPLOAD)
    assert list(farm.home.glob("unstored/*/*/*.whl"))
    die_at(farm, Point.JOB_STARTED, "submit", "--rebuild")
    assert not farm("resume", "latest", "--json").cell["reused"]


def test_a_running_gpu_test_is_adopted_and_the_test_before_it_not_repeated(farm):
    script(farm.sandbox("bubblewrap", "gpu = true"), rest="[test]\nrun = 'true'\ngpu = ['true']")
    die_at(farm, Point.JOB_STARTED, call=3)
    cell = farm("resume", "latest", "--json").cell
    assert [span["outcome"] for span in cell["spans"]] == ["passed"] * 3
