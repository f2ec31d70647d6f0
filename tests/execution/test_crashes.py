"""A controller dies, and nothing is lost or done twice."""

import errno
import json
import re

import pytest

from farm.execution import controller
from farm.execution.crash_points import Point
from tests.rigs.cli import kill
from tests.rigs.deaths import die_at
from tests.rigs.tiny import IMPORT, MAKE, script
from tests.rigs.waiting import while_running
from tests.run.cases import cases, run_

JOURNAL, STORED = "runs/*/run.json", "store/runs/*/run.json"


def record(farm, pattern):
    (path,) = farm.home.glob(pattern)
    return json.loads(path.read_text())


def assert_no_trace(farm):
    assert farm.pool.machines() == []
    assert not [*farm.home.glob("runs/*"), *farm.home.glob("unstored/*")]


@pytest.mark.parametrize(
    ("point", "call"),
    [
        (Point.RUN_RECORDED, 1),
        (Point.MACHINE_ACQUIRED, 1),
        (Point.JOB_STARTED, 1),
        (Point.JOB_COLLECTED, 1),
        (Point.BEFORE_UPLOAD, 1),
        (Point.RESULT_STORED, 1),
        (Point.BUILD_STORED, 1),
        (Point.JOB_STARTED, 2),
        (Point.JOB_COLLECTED, 2),
        (Point.RESULT_STORED, 2),
        (Point.CELL_STORED, 1),
        (Point.MACHINE_RELEASED, 1),
        (Point.BEFORE_RUN_ENDS, 1),
    ],
)
def test_a_death_at_any_point_leaves_no_trace_once_resumed(farm, point, call):
    die_at(script(farm, MAKE, IMPORT), point, call=call)
    run = farm("resume", "latest", "--json")
    ends = [(span["stage"], span["outcome"]) for span in run.cell["spans"]]
    assert ends == [("build", "passed"), ("test", "passed")]
    log = farm.log()
    assert re.findall("^==> (.*)", log, re.MULTILINE) == ["prepare", "run", "repair", "install", "test"]
    assert log.endswith("saw TEXT = 'hello'\n")
    assert (len(farm.pool.started()), len(farm.pool.started("test"))) == (1, 1)
    assert_no_trace(farm)


def test_a_heartbeat_does_not_make_resume_forget_what_was_started(farm):
    # Widens a gap that is usually a quarter of a second: the heartbeat goes on while the loop does not tick.
    usual, farm.tick = farm.tick, 3600
    process = script(farm, ["echo began", "wait", MAKE]).start_until("began")
    journal = record(farm, JOURNAL)
    farm.clock.sleep(60)
    while_running(process, lambda: record(farm, STORED)["updated"] > journal["updated"], "a heartbeat")
    kill(process)
    farm.tick = usual
    farm.pool.open()
    run = farm("resume", "latest", "--json")
    assert [span["name"] for span in run.cell["spans"]] == [journal["cells"][0]["spans"][0]["name"]]
    assert run.json["machines"][0]["requested"] == journal["machines"][0]["requested"]


def test_a_job_that_the_record_lacks_is_not_taken_for_the_next_one(farm):
    """As on another machine, which has only the store's copy. The known job keeps their machine in use."""
    cases(farm, {name: run_(f"echo is {name}", "wait", "echo end", MAKE) for name in ("forgotten", "known")})
    process = farm.start("submit")
    farm.wait_for_log(process, "is forgotten", "is known")
    kill(process)
    farm.pool.open()
    lagging = record(farm, JOURNAL)
    (forgotten,) = (cell for cell in lagging["cells"] if "forgotten" in cell["id"])
    forgotten |= {"status": "pending", "spans": [], "attempts": 0}
    next(farm.home.glob(JOURNAL)).unlink()
    next(farm.home.glob(STORED)).write_text(json.dumps(lagging))
    run = farm("resume", "latest", "--json")
    assert [cell["attempts"] for cell in run.cells.values()] == [1, 1]
    said = [re.findall("^is .*|^end", farm.log(cell), re.MULTILINE) for cell in run.cells]
    assert said == [["is forgotten", "end"], ["is known", "end"]]
    assert len({job.attempt.name for job in farm.pool.started()}) == 3
    assert_no_trace(farm)


def test_a_passed_test_is_not_repeated_if_its_machine_went_before_its_cell_was_stored(farm):
    die_at(script(farm, MAKE, IMPORT), Point.MACHINE_RELEASED, stalled=Point.BEFORE_CELL_ENDS)
    cell = farm("resume", "latest", "--json").cell
    assert (cell["tests"], [span["outcome"] for span in cell["spans"]]) == ("passed", ["passed"] * 2)
    assert farm.log().count("==> test") == 1


def test_a_log_that_was_being_set_aside_is_kept(farm):
    die_at(script(farm, ["echo build $NUMBER", "when $NUMBER 1 cut-off", MAKE]), Point.LOG_SET_ASIDE)
    assert farm("resume", "latest", "--json").cell["attempts"] == 2
    assert "build 1\n" in farm("logs", "latest", "cp", "--attempt", "1").out
    assert re.findall(r"^build \d", farm.log(), re.MULTILINE) == ["build 2"]


def test_many_deaths_in_one_run_lose_nothing(farm, tmp_path):
    settings = {f"n{n}": run_(f"{MAKE} --text {n}") for n in range(6)}
    cases(farm, settings, IMPORT)
    die_at(farm, Point.JOB_STARTED)
    for point in (Point.JOB_COLLECTED, Point.BEFORE_UPLOAD, Point.JOB_STARTED, Point.CELL_STORED):
        die_at(farm, point, "resume", "latest")
    die_at(farm, Point.MACHINE_RELEASED, "resume", "latest")
    run = farm("resume", "latest", "--json")
    assert {cell["tests"] for cell in run.cells.values()} == {"passed"}
    assert [farm.log(cell).count("==> repair") for cell in run.cells] == [1] * 6
    assert_no_trace(farm)
    calm = type(farm)(tmp_path / "calm")
    cases(calm, settings)
    assert calm.submit().digests == run.digests


def test_no_machine_is_started_while_the_journal_cannot_be_written(farm, monkeypatch):
    def fail(record):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(controller, "save_journal", fail)
        cell = script(farm).submit(expect=3).cell
    assert "the journal cannot be written" in cell["reason"]
    assert "Free some space" in cell["reason"]
    assert farm.pool.acquired() == []
    assert farm("resume", "latest", "--json").cell["status"] == "passed"
    assert len(farm.pool.acquired()) == 1
