"""A real controller or job is killed. tests/execution/test_crashes.py has the other moments."""

import json
import os
import re
import signal

import pytest

from farm.execution.crash_points import Point
from tests.rigs.cli import kill
from tests.rigs.deaths import die_at
from tests.rigs.engine import docker_engine
from tests.rigs.tiny import IMPORT, MAKE, script
from tests.rigs.waiting import while_running
from tests.run.leftovers import left_behind

pytestmark = pytest.mark.real


def counting_until(gate):
    return f"n=0; {gate.wait.replace('; do ', '; do echo line $((++n)); ')}; echo last $n"


def assert_every_line_once(log):
    (last,) = re.findall(r"^last (\d+)$", log, re.MULTILINE)
    assert re.findall(r"^line (\d+)$", log, re.MULTILINE) == [str(n + 1) for n in range(int(last))]


def cut_off_the_job(farm):
    if jobs := list(farm.home.glob("work/*/*/process.json")):
        os.kill(json.loads(jobs[0].read_text())["child-pid"], signal.SIGKILL)
    else:
        (journal,) = farm.home.glob("runs/*/run.json")
        with docker_engine() as client:
            client.api.kill(json.loads(journal.read_text())["cells"][0]["spans"][0]["name"])


def test_resume_adopts_a_running_build_and_no_line_is_lost_or_doubled(any_sandbox, gate):
    farm = script(any_sandbox, [counting_until(gate), MAKE], IMPORT)
    kill(farm.start_until("line 3\n", "submit"))
    assert "controller is gone" in farm("status", "latest").err
    seen = farm.running_log().count("\nline ")
    process = farm.start("resume", "latest", "--json")
    while_running(process, lambda: farm.running_log().count("\nline ") > seen, "the log grows again")
    gate.open()
    run = farm.wait(process)
    assert (run.cell["attempts"], run.cell["tests"]) == (1, "passed")
    assert_every_line_once(farm.log())
    assert left_behind(farm, run.json["run"]) == []
    assert not list(farm.home.glob("runs/*"))


def test_a_job_that_has_just_started_is_adopted_and_one_can_be_collected_twice(farm):
    die_at(script(farm, MAKE, IMPORT), Point.JOB_STARTED)
    die_at(farm, Point.JOB_COLLECTED, "resume", "latest")
    run = farm("resume", "latest", "--json")
    assert [span["outcome"] for span in run.cell["spans"]] == ["passed"] * 2
    log = farm.log()
    assert re.findall("^==> (.*)", log, re.MULTILINE) == ["prepare", "run", "repair", "install", "test"]
    assert log.endswith('"import tiny"\n')
    assert left_behind(farm, run.json["run"]) == []


def test_a_job_that_is_cut_off_is_tried_again_and_its_log_kept(any_sandbox, gate):
    farm = script(any_sandbox, ["echo began$((1+1))", gate.wait, MAKE])
    process = farm.start_until("began2\n")
    cut_off_the_job(farm)
    gate.open()
    assert farm.wait(process).cell["attempts"] == 2
    assert "began2\n" in farm("logs", "latest", "cp", "--attempt", "1").out
    assert farm.log().count("began2\n") == 1
