"""No wheel is called reproducible by luck, by another wheel's merit, or because a controller died."""

import pytest

from farm.execution.crash_points import Point
from tests.rigs.deaths import die_at
from tests.rigs.files import change_a_byte
from tests.rigs.tiny import MAKE, script

PYTHONS = ("3.11", "3.12")


def differing_once(number, options=""):
    """A command that makes the same wheel each time, but for the build with that number."""
    return f"{MAKE} {options} --text T$(when $NUMBER {number} echo other)"


def verdicts(farm):
    return [(cell["status"], cell["verdict"]) for cell in farm("status", "latest", "--json").cells.values()]


@pytest.mark.parametrize("command", ["resume", "verify"])
@pytest.mark.parametrize("is_damaged", [False, True])
def test_bytes_that_differed_count_though_the_controller_died_comparing_them(farm, command, is_damaged):
    die_at(script(farm, differing_once(2)), Point.BYTES_COMPARED, "submit", "--verify")
    _, second = sorted(farm.home.glob("store/runs/*/*/*.whl"))
    if is_damaged:
        change_a_byte(second)
    assert farm(command, "latest", "--json", expect=1).cell["verdict"] == "different"
    assert verdicts(farm) == [("failed", "different")]
    assert len(list(farm.home.glob("store/runs/*"))) == 2


def test_a_verification_that_lost_its_controller_must_end_before_the_next(farm):
    die_at(script(farm, differing_once(2)), Point.CELL_STORED, "submit", "--verify", call=2)
    assert "farm resume" in farm("verify", "latest", expect=2).err
    farm("cancel", "latest")
    farm("verify", "latest", expect=1)
    assert verdicts(farm) == [("failed", "different")]


def test_resume_ends_a_gate_as_submit_would_have(farm):
    script(farm, ["when $MINOR 11 false", MAKE], python=PYTHONS)
    die_at(farm, Point.BYTES_COMPARED, "submit", "--verify")
    run = farm("resume", "latest", "--json", expect=1).json
    assert [(cell["status"], cell["verdict"]) for cell in run["cells"]] == [
        ("failed", None),
        ("passed", "identical"),
    ]
    assert (farm.home / "store/runs" / run["run"] / "report.html").exists()


def test_cells_that_share_a_job_have_its_latest_bytes_and_their_verdict(farm):
    script(farm, differing_once(1, "--tag cp311-abi3-linux_x86_64"), python=PYTHONS).submit()
    rebuilt = farm.submit("--rebuild", "--only", "cp311-*").cell
    assert [cell["wheels"] for cell in farm.submit("--verify").cells.values()] == [rebuilt["wheels"]] * 2
    assert verdicts(farm) == [("passed", "identical")] * 2
