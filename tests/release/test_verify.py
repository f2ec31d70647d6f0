import json
import os
import secrets
import shutil
import signal
from pathlib import Path

import pytest

from tests.release.projects import CELL, WHEEL, stored, stranger, tiny
from tests.rigs.cli import Farm
from tests.rigs.files import change_a_byte, contents
from tests.rigs.programs import program
from tests.rigs.tiny import IMPORT, in_tiny_image, script

CLOCK = '--text "$(date +%T.%N)"'
HAS_CORES = len(os.sched_getaffinity(0)) > 1
LEAKS = {
    "clock": ("a date", ".rodata"),
    "random": ("a random number", ".data"),
    "path": ("a temporary path", ".rodata"),
    "id": ("a build id", ".note.gnu.build-id"),
    "host": ("the host name", ".rodata"),
    **({"cores": ("the number of cores", ".rodata")} if HAS_CORES else {}),
}


def without_diffoscope(folder):
    """A PATH with nothing on it but git."""
    (folder / "bin").mkdir()
    (folder / "bin/git").symlink_to(program("git"))
    return {"PATH": str(folder / "bin")}


def test_another_controller_verifies_from_the_store_and_disturbs_nothing(farm, tmp_path):
    says = 'echo "on $(uname -n) with $(nproc) cores, ccache off: ${CCACHE_DISABLE:-no}"; echo x > notes.txt'
    run = tiny(farm, rest='outputs = "notes.txt"\n', before=says).submit().json["run"]
    folders = farm.home / "store/results", farm.home / "store/history"
    before, first_log = list(map(contents, folders)), farm.log()
    assert all(before)
    shutil.rmtree(farm.project)
    other = stranger(farm, tmp_path / "other")

    verified = other("verify", "latest", "--json")

    assert verified.cell["verdict"] == "identical"
    first, second = verified.cell["cpus"]
    assert (first != second) == HAS_CORES
    assert f"on wheelfarm with {first} cores" in first_log
    assert f"on second-builder with {second} cores, ccache off: 1" in other.log(
        run=verified.json["verification"]
    )
    status = other("status", "latest", "--json")
    assert (status.json["run"], status.cell["verdict"]) == (run, "identical")
    assert [listed["run"] for listed in other("status", "--json").json["runs"]] == [run]
    assert list(map(contents, folders)) == before


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaky")
    farm, axis = Farm(folder).sandbox("bubblewrap").use("leaky"), f"leak = {json.dumps([*LEAKS, 'none'])}"
    script(farm, "bash build.sh $FARM_LEAK", "repair = false", axis)
    farm.submit()
    return farm, farm("verify", "latest", "--json", expect=1, env=without_diffoscope(folder))


@pytest.mark.parametrize("leak", LEAKS)
def test_a_leak_is_found_with_its_file_section_and_cause(leaky, leak):
    _, verified = leaky
    cause, section = LEAKS[leak]
    cell = verified.cells[f"cp312-cpu-{leak}-linux_x86_64"]
    (difference,) = cell["differences"]
    assert (cell["verdict"], difference["member"]) == ("different", "libleaky.so")
    assert section in difference["sections"]
    assert [found["name"] for found in difference["causes"]] == [cause]
    message = f"{cell['id']}: not reproducible: libleaky.so in {WHEEL} differs, likely because of {cause}\n"
    assert message in verified.err
    assert difference["causes"][0]["cure"] in verified.err


def test_verdicts_are_recorded_and_both_builds_are_kept(leaky):
    farm, verified = leaky
    status = farm("status", "latest", "--json")
    steady, clock = (status.cells[f"cp312-cpu-{leak}-linux_x86_64"] for leak in ("none", "clock"))
    assert (steady["verdict"], clock["verdict"], clock["status"]) == ("identical", "different", "passed")
    assert "    - built 20" in verified.err
    assert "    + built 20" in verified.err
    wheels = [stored(farm, run, WHEEL, clock["id"]) for run in (status.json["run"], clock["verified_in"])]
    assert wheels[0].read_bytes() != wheels[1].read_bytes()
    # The next submit reuses the first build, not the second.
    assert farm.submit().digests == status.digests


def test_submit_verify_fails_the_cell_and_hands_over_to_diffoscope(farm):
    path = {"PATH": f"{Path(program('diffoscope')).parent}{os.pathsep}{os.environ['PATH']}"}
    ended = tiny(farm, CLOCK, IMPORT).submit("--verify", expect=1, env=path)
    assert (ended.json["status"], ended.cell["status"], ended.cell["wheels"]) == ("failed", "failed", [])
    assert f"tiny.py in {WHEEL} differs, likely because of a date" in ended.cell["reason"]
    report = stored(farm, ended.cell["verified_in"], "diffoscope.txt")
    assert str(report) in ended.err
    assert "+TEXT = " in report.read_text()
    assert "failed" in farm("publish", "latest", "--to", "../index", expect=1).err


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


def test_further_outputs_are_stored_reused_fetched_and_compared(farm):
    make = "mkdir -p lib/debug; echo same > lib/a.so; echo token=9$RANDOM$RANDOM$RANDOM > lib/debug/b.txt"
    first = tiny(farm, rest='outputs = "lib/**"\n', before=make).submit().cell
    again = farm.submit().cell
    assert again["reused"]
    assert again["outputs"] == first["outputs"]
    farm("fetch", "latest", "-o", "../got")
    got = farm.project.parent / "got" / CELL
    assert (got / "outputs/lib/a.so").read_text() == "same\n"
    assert len(farm("verify", got / WHEEL, "--json").json["outputs"]) == 2
    change_a_byte(got / "outputs/lib/a.so")
    assert "a.so has changed" in farm("verify", got / WHEEL, expect=1).err
    message = "outputs/lib/debug/b.txt differs, likely because of a random number\n"
    assert message in farm("verify", "latest", expect=1, env=without_diffoscope(farm.project.parent)).out


def test_an_output_that_no_store_could_name_fails_the_cell(farm):
    ended = tiny(farm, rest='outputs = ".libs/*"\n', before="mkdir .libs; touch .libs/a").submit(expect=1)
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
    picky = '[ "$FARM_KIND" = picky ] && [ "$(uname -n)" = wheelfarm ]'
    tiny(farm, axes='kind = ["picky", "broken"]', before=f"{picky} || exit 1").submit(expect=1)
    verified = farm("verify", "latest", "--json", expect=1)
    assert [cell["outcome"] for cell in verified.json["cells"]] == ["failed", "not passed"]
    assert f"farm logs {verified.json['verification']} cp312-cpu-picky" in verified.err
    assert {cell["verdict"] for cell in farm("status", "latest", "--json").json["cells"]} == {None}
    assert "is a verification" in farm("verify", verified.json["verification"], expect=2).err
    gated = farm.submit("--verify", "--only", "*picky*", expect=1)
    assert (gated.json["status"], gated.cell["verdict"]) == ("failed", None)
    assert "its rebuild in " in gated.cell["reason"]


def stalled(farm):
    """A gated submit whose rebuild has begun, and would not end without the secret GO."""
    stall = '[ "$(uname -n)" = wheelfarm ] || [ -n "$GO" ] || { echo "stalling" now; sleep 600; }'
    tiny(farm, rest=f'secrets = "GO"\n{IMPORT}[gates]\nreproducible = true', before=stall)
    return farm.start_until("stalling now", env={"GO": ""})


def test_ctrl_c_in_a_rebuild_leaves_no_machine_and_resume_finishes_the_gate(farm):
    process = stalled(farm)
    process.send_signal(signal.SIGINT)
    stopped = farm.wait(process, 130)
    assert (stopped.json["status"], stopped.cell["wheels"]) == ("cancelled", [])
    assert not list(farm.home.glob("work/*"))
    resumed = farm("resume", "latest", "--json", env={"GO": "right-ahead"}).cell
    assert (resumed["verdict"], resumed["attempts"]) == ("identical", 1)
    farm("publish", "latest", "--to", "../index")


def test_a_killed_verification_is_cancelled_by_its_runs_name_and_allows_no_release(farm):
    process = stalled(farm)
    process.kill()
    farm.wait(process, None)
    assert list(farm.home.glob("work/*"))
    assert farm("cancel", "latest", "--json").json["verifies"]
    assert not list(farm.home.glob("work/*"))
    assert "not yet shown to be reproducible" in farm("publish", "latest", "--to", "../index", expect=1).err


def test_resume_finishes_a_verification_that_lost_its_controller(farm):
    pause = '[ "$(uname -n)" = wheelfarm ] || { echo "pausing" now; sleep 3; }'
    tiny(farm, before=pause).submit()
    process = farm.start_until("pausing now", "verify", "latest")
    process.kill()
    farm.wait(process, None)
    assert farm("resume", "latest", "--json").cell["verdict"] == "identical"
    assert farm("status", "latest", "--json").cell["verdict"] == "identical"


def test_an_ssh_pool_rebuilds_on_another_host(farm, rack, tiny_disk):
    rack.add(2, disk=tiny_disk)
    in_tiny_image(farm).write("config.toml", rack.table())
    first = farm.submit("--verify")
    second = farm("status", first.cell["verified_in"], "--json")

    def host(ended):
        (span,) = ended.cell["spans"]
        return next(m["description"] for m in ended.json["machines"] if m["name"] == span["machine"])

    assert first.cell["verdict"] == "identical"
    assert host(first) != host(second)
    assert rack.is_clean()


def test_who_submits_from_where_and_with_what_environment_changes_no_byte(farm, tmp_path):
    looks = "env | sort; umask; pwd; date +%Z; ls -l --full-time *.py; python -c 'print(hash(str(1)))'"
    first = tiny(farm, "--add seen.txt", before=f"{{ {looks}; }} | grep -v CCACHE > seen.txt").submit()
    noise = {"TZ": "Asia/Tokyo", "LC_ALL": "C", "CFLAGS": "-O0", "SOURCE_DATE_EPOCH": "1", "USER": "eve"}
    other = Farm(tmp_path / "some where else", **noise).sandbox("bubblewrap")
    shutil.copytree(farm.project, other.project, dirs_exist_ok=True, copy_function=shutil.copyfile)
    second = other.submit(umask=0o077)
    assert (second.cell["reused"], second.digests) == (False, first.digests)


def test_a_damaged_source_is_reported_and_the_next_submit_mends_it(farm):
    # A source that no earlier test can have left among the downloads.
    farm.write("salt", secrets.token_hex())
    tiny(farm).submit()
    (source,) = farm.home.glob("store/sources/*.tar")
    change_a_byte(source)
    assert f"{source} has changed" in farm("verify", "latest", expect=1).err
    assert farm.submit("--verify").cell["verdict"] == "identical"
