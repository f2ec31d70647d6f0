"""A reader that goes changes nothing, and a terminal that closes counts as Ctrl-C."""

import os
import pty
import signal

import pytest

from farm.model.records import CellRecord, RunRecord
from farm.report.watch import Watch
from farm.store.folder import FolderStore
from farm.store.runs import Runs
from tests.rigs.tiny import MAKE, script
from tests.run.leftovers import left_behind


@pytest.fixture
def unread():
    reader, writer = os.pipe()
    os.close(reader)
    yield {"stdout": writer, "stderr": writer}
    os.close(writer)


def hangup(action):
    return lambda: signal.signal(signal.SIGHUP, action)


@pytest.mark.real
def test_exit_codes_and_work_do_not_depend_on_a_reader(farm, unread):
    script(farm)("submit", **unread)
    for arguments in (["--help"], ["status", "--json"], ["logs", "latest", "cp"], ["fetch", "latest"]):
        farm(*arguments, **unread)
    assert len(list(farm.project.glob("wheelhouse/*/*.whl"))) == 1
    farm("status", "absent", "--json", expect=2, **unread)
    farm("status", "--json", preexec_fn=lambda: os.closerange(1, 3))


@pytest.mark.real
def test_a_closed_terminal_stops_the_builds(farm):
    near, far = pty.openpty()
    terminal = {"stdout": far, "stderr": far, "env": {"CI": "", "TERM": "xterm"}}
    script(farm, "echo up$((1+1)); sleep 600")
    process = farm.start_until("up2", "submit", preexec_fn=hangup(signal.SIG_DFL), **terminal)
    os.close(far)
    os.close(near)
    for _ in range(4):
        process.send_signal(signal.SIGHUP)
    farm.wait(process, expect=130)
    run = farm("status", "latest", "--json").json
    assert run["status"] == "cancelled"
    assert all(machine["released"] for machine in run["machines"])
    assert left_behind(farm, run["run"]) == []


def test_under_nohup_the_run_goes_on(farm, gate):
    script(farm, ["echo up$((1+1))", gate.wait, MAKE])
    process = farm.start_until("up2", preexec_fn=hangup(signal.SIG_IGN))
    process.send_signal(signal.SIGHUP)
    gate.open()
    assert farm.wait(process).json["status"] == "passed"


def test_a_cell_without_a_step_shows_its_status(tmp_path, told):
    run = RunRecord(run="r", started=1, updated=1, cells=[CellRecord(id="cell", status="running")])
    Watch(Runs(FolderStore(tmp_path)))(run)
    assert told.notes == ["cell: running (0.0s)"]
