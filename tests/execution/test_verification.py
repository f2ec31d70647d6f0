"""A second build decides a gate, also when it fails, is stopped or loses its controller."""

import signal

from farm.execution.crash_points import Point
from tests.release.projects import CELL, WHEEL, stored, tiny
from tests.rigs.cli import kill
from tests.rigs.deaths import die_at
from tests.rigs.files import change_a_byte
from tests.rigs.tiny import IMPORT, MAKE, script

CLOCK = "--text $NUMBER"
STALL = ["when $HOSTNAME second-builder echo stalling now", "when $HOSTNAME second-builder wait"]


def test_the_gate_verifies_only_its_cells_and_also_reused_ones(farm):
    axes = 'kind = ["free", "gated"]'
    tiny(farm, CLOCK, axes=axes).submit()
    gate = '[[overrides]]\nselect = "*-gated-*"\ngates.reproducible = true'
    cells = tiny(farm, CLOCK, gate, axes).submit(expect=1).json["cells"]
    assert [(c["reused"], c["status"], c["verdict"]) for c in cells] == [
        (True, "passed", None),
        (True, "failed", "different"),
    ]


def test_a_shared_wheel_is_rebuilt_once_by_the_python_that_built_it(farm):
    ended = tiny(farm, "--tag cp312-abi3-linux_x86_64", python=("3.12", "3.13")).submit("--verify")
    assert [(c["shared_from"], c["verdict"]) for c in ended.json["cells"]] == [
        (None, "identical"),
        (CELL, "identical"),
    ]
    assert len(farm("status", ended.cells[CELL]["verified_in"], "--json").cells) == 1
    assert farm("verify", "latest", "--only", "cp313-*", "--json").cell["verdict"] == "identical"


def test_an_output_that_no_store_could_name_fails_the_cell(farm):
    ended = tiny(farm, rest='outputs = ".libs/*"\n', before="write outputs/.libs/a").submit(expect=1)
    assert "build.outputs: '.libs/a' cannot be stored" in ended.cell["reason"]


def test_a_changed_byte_is_caught_by_fetch_verify_and_publish_and_never_reused(farm):
    first = tiny(farm, rest=IMPORT).submit()
    change_a_byte(stored(farm, first.json["run"], WHEEL))
    assert f"{WHEEL} has changed" in farm("fetch", "latest", "-o", "../got", expect=1).err
    verified = farm("verify", "latest", "--json", expect=1)
    assert (verified.cell["outcome"], verified.json["verification"]) == ("damaged", None)
    assert f"{WHEEL} has changed" in farm("publish", "latest", "--to", "../index", expect=1).err
    assert not list(farm.project.parent.glob("**/got/*/*.whl"))
    assert not (farm.project.parent / "index").exists()
    again = farm.submit()
    assert (again.cell["reused"], again.digests) == (False, first.digests)


def test_a_rebuild_that_fails_or_a_cell_that_did_gives_no_verdict(farm):
    failing = ["when $FARM_KIND broken false", "when $HOSTNAME second-builder false"]
    script(farm, [*failing, MAKE], axes='kind = ["picky", "broken"]').submit(expect=1)
    verified = farm("verify", "latest", "--json", expect=1)
    assert [cell["outcome"] for cell in verified.json["cells"]] == ["failed", "not passed"]
    assert f"farm logs {verified.json['verification']} cp312-cpu-picky" in verified.err
    assert {cell["verdict"] for cell in farm("status", "latest", "--json").json["cells"]} == {None}
    assert "is a verification" in farm("verify", verified.json["verification"], expect=2).err
    gated = farm.submit("--verify", "--only", "*picky*", expect=1)
    assert (gated.json["status"], gated.cell["verdict"]) == ("failed", None)
    assert "its rebuild in " in gated.cell["reason"]


def stalled(farm):
    """A gated submit whose rebuild has begun."""
    script(farm, [*STALL, MAKE], f"{IMPORT}[gates]\nreproducible = true")
    return farm.start_until("stalling now")


def test_ctrl_c_in_a_rebuild_leaves_no_machine_and_resume_finishes_the_gate(farm):
    process = stalled(farm)
    process.send_signal(signal.SIGINT)
    stopped = farm.wait(process, 130)
    assert (stopped.json["status"], stopped.cell["wheels"]) == ("cancelled", [])
    assert not farm.pool.machines()
    farm.pool.open()
    resumed = farm("resume", "latest", "--json").cell
    assert (resumed["verdict"], resumed["attempts"]) == ("identical", 1)
    farm("publish", "latest", "--to", "../index")


def test_a_killed_verification_is_cancelled_by_its_runs_name_and_allows_no_release(farm):
    process = stalled(farm)
    process.kill()
    farm.wait(process, None)
    assert farm.pool.machines()
    assert farm("cancel", "latest", "--json").json["verifies"]
    assert not farm.pool.machines()
    assert "not yet shown to be reproducible" in farm("publish", "latest", "--to", "../index", expect=1).err


def test_resume_finishes_a_verification_that_lost_its_controller(farm):
    script(farm, [*STALL, MAKE]).submit()
    kill(farm.start_until("stalling now", "verify", "latest"))
    farm.pool.open()
    assert farm("resume", "latest", "--json").cell["verdict"] == "identical"
    assert farm("status", "latest", "--json").cell["verdict"] == "identical"


def test_a_damaged_source_is_reported_and_the_next_submit_mends_it(farm):
    tiny(farm).submit()
    (source,) = farm.home.glob("store/sources/*.tar")
    change_a_byte(source)
    assert f"{source} has changed" in farm("verify", "latest", expect=1).err
    assert farm.submit("--verify").cell["verdict"] == "identical"


def test_a_run_that_cannot_be_verified_is_still_printed(farm):
    script(farm, rest="[gates]\nreproducible = true")
    die_at(farm, Point.BEFORE_RUN_ENDS)
    change_a_byte(next(farm.home.glob("store/sources/*.tar")))
    ended = farm("resume", "latest", "--json", expect=1)
    assert "has changed" in ended.err
    assert (ended.cell["status"], ended.cell["verdict"]) == ("passed", None)
