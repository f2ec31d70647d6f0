"""What is tried again, and what is not."""

from tests.rigs.cli import kill
from tests.rigs.tiny import IMPORT, MAKE, script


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
