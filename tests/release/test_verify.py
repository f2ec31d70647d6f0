import json
import os
import shutil
from pathlib import Path

import pytest

from tests.release.projects import CELL, WHEEL, stored, stranger, tiny
from tests.rigs.cli import Farm
from tests.rigs.files import change_a_byte, contents
from tests.rigs.programs import program
from tests.rigs.tiny import IMPORT, in_tiny_image, script

pytestmark = pytest.mark.real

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
