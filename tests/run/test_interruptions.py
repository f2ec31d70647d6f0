"""A controller or a job is killed, and nothing is lost or done twice."""

import json
import os
import random
import re
import signal
import time

import pytest

from tests.rigs.cli import Farm, kill
from tests.rigs.deaths import die_after, dying_after
from tests.rigs.engine import docker_engine
from tests.rigs.tiny import IMPORT, MAKE, script
from tests.rigs.waiting import wait_until, while_running
from tests.run.cases import cases, run_
from tests.run.leftovers import left_behind

COUNTING = "for n in $(seq 60); do echo line $n; sleep 0.1; done"
ALL_LINES = [f"line {n + 1}" for n in range(60)]
JOURNAL, STORED = "runs/*/run.json", "store/runs/*/run.json"
# Widens a gap that is usually a quarter of a second: the heartbeat goes on while the loop does not tick.
SLOW_LOOP = "from farm.execution import controller, recorder; controller._TICK, recorder.HEARTBEAT = 3600, 0"


def record(farm, pattern):
    (path,) = farm.home.glob(pattern)
    return json.loads(path.read_text())


def cut_off_the_job(farm):
    if jobs := list(farm.home.glob("work/*/*/process.json")):
        os.kill(json.loads(jobs[0].read_text())["child-pid"], signal.SIGKILL)
    else:
        with docker_engine() as client:
            client.api.kill(record(farm, JOURNAL)["cells"][0]["spans"][0]["name"])


def counted(farm, cell="cp"):
    return [line for line in farm.log(cell).splitlines() if line.startswith("line")]


def test_resume_adopts_a_running_build_and_no_line_is_lost_or_doubled(any_sandbox):
    farm = script(any_sandbox, [COUNTING, MAKE], IMPORT)
    process = farm.start_until("line 3\n", "submit")
    kill(process)
    assert "controller is gone" in farm("status", "latest").err
    run = farm("resume", "latest", "--json")
    assert (run.cell["attempts"], run.cell["tests"]) == (1, "passed")
    assert counted(farm) == ALL_LINES
    assert left_behind(farm, run.json["run"]) == []
    assert not list(farm.home.glob("runs/*"))


def test_a_heartbeat_does_not_make_resume_forget_what_was_started(farm):
    process = script(farm, [COUNTING, MAKE]).start_until("line 3\n", altered_by=SLOW_LOOP)
    journal = record(farm, JOURNAL)
    while_running(process, lambda: record(farm, STORED)["updated"] > journal["updated"], "a heartbeat")
    kill(process)
    run = farm("resume", "latest", "--json")
    assert [span["name"] for span in run.cell["spans"]] == [journal["cells"][0]["spans"][0]["name"]]
    assert run.json["machines"][0]["requested"] == journal["machines"][0]["requested"]


def test_a_job_that_the_record_lacks_is_not_taken_for_the_next_one(any_sandbox, gate):
    """As on another machine, which has only the store's copy. The known job keeps their machine in use."""
    farm = any_sandbox
    rest = gate.wait, COUNTING, MAKE
    cases(farm, {name: run_(f"echo {name}$((1+1))", *rest) for name in ("forgotten", "known")})
    process = farm.start("submit")
    farm.wait_for_log(process, "forgotten2", "known2")
    kill(process)
    gate.open()
    lagging = record(farm, JOURNAL)
    (forgotten,) = (cell for cell in lagging["cells"] if "forgotten" in cell["id"])
    forgotten |= {"status": "pending", "spans": [], "attempts": 0}
    next(farm.home.glob(JOURNAL)).unlink()
    next(farm.home.glob(STORED)).write_text(json.dumps(lagging))
    run = farm("resume", "latest", "--json")
    assert [cell["attempts"] for cell in run.cells.values()] == [1, 1]
    assert [counted(farm, cell) for cell in run.cells] == [ALL_LINES] * 2
    assert left_behind(farm, run.json["run"]) == []


@pytest.mark.parametrize(
    ("step", "call"),
    [
        ("store.runs.Runs.save_run", 1),
        ("execution.machines.Machines.acquire", 1),
        ("sandboxes.bubblewrap.BubblewrapSandbox.start", 1),
        ("sandboxes.bubblewrap.BubblewrapSandbox.collect", 1),
        ("store.runs.Runs.save_result", 1),
        ("execution.cell.files.CellFiles.store_build", 1),
        ("sandboxes.bubblewrap.BubblewrapSandbox.start", 2),
        ("sandboxes.bubblewrap.BubblewrapSandbox.collect", 2),
        ("store.runs.Runs.save_result", 2),
        ("store.runs.Runs.save_cell", 1),
        ("execution.machines.Machines.release", 1),
        ("execution.controller.Controller.run", 1),
    ],
)
def test_a_death_after_any_step_leaves_no_trace_once_resumed(farm, step, call):
    die_after(script(farm, MAKE, IMPORT), step, call=call)
    run = farm("resume", "latest", "--json")
    ends = [(span["stage"], span["outcome"]) for span in run.cell["spans"]]
    assert ends == [("build", "passed"), ("test", "passed")]
    log = farm.log()
    assert re.findall("^==> (.*)", log, re.MULTILINE) == ["prepare", "run", "repair", "install", "test"]
    assert log.endswith('"import tiny"\n')
    assert left_behind(farm, run.json["run"]) == []
    assert not [*farm.home.glob("runs/*"), *farm.home.glob("unstored/*")]


def test_a_passed_test_is_not_repeated_if_its_machine_went_before_its_cell_was_stored(farm):
    stalled = "import time, farm.execution.cell.pipeline as p; p.Pipeline.finish = lambda *_: time.sleep(600)"
    altered_by = dying_after("execution.machines.Machines.release") + stalled
    script(farm, MAKE, IMPORT)("submit", altered_by=altered_by, expect=-signal.SIGKILL)
    cell = farm("resume", "latest", "--json").cell
    assert (cell["tests"], [span["outcome"] for span in cell["spans"]]) == ("passed", ["passed"] * 2)
    assert farm.log().count("==> test") == 1


def test_a_log_that_was_being_set_aside_is_kept(farm, gate):
    dying = dying_after("execution.cell.files.CellFiles.set_log_aside")
    process = script(farm, [COUNTING, gate.wait, MAKE]).start_until("line 3\n", altered_by=dying)
    cut_off_the_job(farm)
    gate.open()
    farm.wait(process, expect=-signal.SIGKILL)
    assert farm("resume", "latest", "--json").cell["attempts"] == 2
    assert "line 3\n" in farm("logs", "latest", "cp", "--attempt", "1").out
    assert counted(farm) == ALL_LINES


def test_kill_9_at_random_moments_loses_nothing(any_sandbox, tmp_path):
    farm, chance = any_sandbox, random.Random(8)
    settings = {f"n{n}": run_("sleep 1", f"{MAKE} --text {n}") for n in range(6)}
    cases(farm, settings, IMPORT)
    process = farm.start("submit")
    wait_until(lambda: list(farm.home.glob(STORED)), "the run has a record")
    for _ in range(6):
        time.sleep(chance.uniform(0.3, 2.5))
        kill(process)
        process = farm.start("resume", "latest", "--json")
    run = farm.wait(process)
    assert {cell["tests"] for cell in run.cells.values()} == {"passed"}
    assert [farm.log(cell).count("==> repair") for cell in run.cells] == [1] * 6
    assert left_behind(farm, run.json["run"]) == []
    calm = Farm(tmp_path / "calm").sandbox("bubblewrap")
    cases(calm, settings)
    assert calm.submit().digests == run.digests


def test_a_job_that_is_cut_off_is_tried_again_and_its_log_kept(any_sandbox, gate):
    farm = script(any_sandbox, [COUNTING, gate.wait, MAKE])
    process = farm.start_until("line 3\n")
    cut_off_the_job(farm)
    gate.open()
    assert farm.wait(process).cell["attempts"] == 2
    assert "line 3\n" in farm("logs", "latest", "cp", "--attempt", "1").out
    assert farm.log().count("line 3\n") == 1
