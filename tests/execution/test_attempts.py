"""What is tried again, and what is not."""

from unittest.mock import Mock

from farm.errors import InfrastructureError, Refused
from farm.execution.cell import pipeline
from tests.rigs.cli import kill
from tests.rigs.tiny import IMPORT, MAKE, script
from tests.run.cases import cases, run_, stages


def test_a_lost_machine_is_replaced(farm):
    run = script(farm, ["when $NUMBER 1 lose-machine", MAKE], IMPORT).submit()
    assert [span["outcome"] for span in run.cell["spans"]] == ["machine lost", "passed", "passed"]
    assert (len(run.json["machines"]), farm.pool.machines()) == (2, [])


def test_resume_adopts_a_running_build(farm):
    kill(script(farm, ["echo began", "wait", MAKE], IMPORT).start_until("began"))
    assert "controller is gone" in farm("status", "latest").err
    farm.pool.open()
    cell = farm("resume", "latest", "--json").cell
    assert (cell["attempts"], cell["tests"], farm.log().count("began")) == (1, "passed", 1)


def test_a_test_that_needs_a_gpu_is_not_run_without_one(farm):
    run = (
        script(farm, rest="[test]\ngpu = true\nrun = 'exit 1'").sandbox("bubblewrap", "gpu = false").submit()
    )
    assert run.cell["tests"] == "not run: no GPU"
    assert "not run: no GPU" in farm("status", "latest").out


def test_fail_fast_stops_the_other_cells(farm):
    by_case = cases(farm, {"long": run_("wait"), "broken": run_("false"), "later": run_("wait")})
    run = farm.sandbox("bubblewrap", "slots = 2").submit("--fail-fast", expect=1)
    assert [cell["status"] for cell in by_case(run).values()] == ["cancelled", "failed", "cancelled"]
    assert farm.pool.machines() == []


def test_a_release_is_tried_again_unless_it_is_refused_for_good(farm):
    farm.pool.faults["release"] += [InfrastructureError("No answer."), OSError("reset")]
    script(farm).submit()
    assert farm.pool.machines() == []
    farm.pool.faults["release"] += [Refused("Not allowed.")]
    assert "may still exist: Not allowed." in farm.submit("--rebuild", expect=3).err
    farm("cancel", "latest")
    assert farm.pool.machines() == []


def test_stored_wheels_are_not_built_again_because_a_gate_could_not_be_checked(farm, monkeypatch):
    monkeypatch.setattr(pipeline, "check_gates", Mock(side_effect=[OSError("Too many open files"), []]))
    assert stages(script(farm, MAKE, IMPORT).submit().cell) == ["build", "test"]
