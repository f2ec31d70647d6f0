"""Each run stores a log of what its controller did, which holds no secret."""

import pytest

from farm.errors import InfrastructureError
from farm.execution.crash_points import Point
from farm.store.runs import Runs
from tests.rigs.deaths import die_at
from tests.rigs.tiny import MAKE, script


def diagnostic(farm):
    return farm("logs", "latest", "--diagnostic").out


def test_it_is_stored_with_decisions_and_suppressed_errors_but_no_secret(farm, monkeypatch):
    def fail(*_):
        raise InfrastructureError("No history for opensesame at https://me:hunter22@example.invalid/")

    monkeypatch.setattr(Runs, "update_history", fail)
    run = script(farm, rest="secrets = 'WORD'").submit(env={"WORD": "opensesame"}).json["run"]
    log = diagnostic(farm)
    assert log == (farm.home / "store/runs" / run / "diagnostic.log").read_text()
    assert not list(farm.home.glob("runs/*"))
    assert f"Acquire(machine='farm-{run}-m1'" in log
    assert "Went on after InfrastructureError: No history for *** at" in log
    assert "opensesame" not in log
    assert "hunter22" not in log


def test_calls_to_a_cloud_are_in_it(farm, gcs):
    farm.sandbox("bubblewrap", f"[store]\nurl = '{gcs.new_bucket()}'\nendpoint = '{gcs.endpoint}'")
    run = script(farm).submit().json["run"]
    calls = [line for line in diagnostic(farm).splitlines() if "farm.calls" in line]
    assert any(f"runs/{run}/plan.json" in line for line in calls)


def test_a_resume_adds_to_it_after_a_death_and_after_an_end(farm):
    script(farm, ["when $NUMBER 1 cut-off", MAKE]).write(
        "config.toml", "attempts = 1\n[pools.local]\nkind = 'local'"
    )
    die_at(farm, Point.JOB_STARTED)
    first = diagnostic(farm)
    assert "Start(cell=" in first
    farm("resume", "latest", expect=3)
    second = diagnostic(farm)
    assert "cut off" in second.removeprefix(first)
    assert not list(farm.home.glob("runs/*"))
    farm("resume", "latest")
    assert diagnostic(farm).startswith(second)
    assert second.startswith(first)
    assert "status='passed'" in diagnostic(farm).removeprefix(second)


def test_a_run_that_never_began_leaves_none(farm):
    script(farm).submit("--only", "cp399-*", expect=2)
    assert not [*farm.home.glob("runs/*"), *farm.home.glob("store/runs/*")]


@pytest.mark.parametrize("rest", [[], ["cp", "--diagnostic"], ["--diagnostic", "--follow"]])
def test_logs_takes_either_a_cell_or_the_flag(farm, rest):
    assert "--diagnostic" in farm("logs", "latest", *rest, expect=2).err
