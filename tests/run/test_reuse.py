"""Nothing is built or tested twice, and nothing damaged is used again."""

import json
import time
import zipfile

from tests.rigs.cli import Farm
from tests.rigs.tiny import IMPORT, MAKE, script
from tests.run.cases import cases, run_, stages


def test_another_controller_reuses_a_cell_from_minio_and_starts_no_machine(tmp_path, minio):
    store = minio.store_table()
    farms = [Farm(tmp_path / name, **minio.environment) for name in ("first", "second")]
    first, second = (script(farm, rest=IMPORT).sandbox("bubblewrap", store) for farm in farms)
    built = first.submit()
    assert second("plan", "--json").cell["action"] == "reuse"
    reused = second.submit()
    assert (reused.cell["reused"], reused.cell["tests"], reused.json["machines"]) == (True, "passed", [])
    assert reused.digests == built.digests
    assert second.log() == first.log(run=built.json["run"])
    assert second("fetch", "latest").out.count(".whl\n") == 1
    assert [run["run"] for run in first("status", "--json").json["runs"]] == [
        reused.json["run"],
        built.json["run"],
    ]


def test_a_change_to_the_tests_alone_runs_only_the_tests(farm):
    farm.write("checks/check.py", "print('old check')")
    script(farm, rest="[test]\nfiles = 'checks'\nrun = 'python checks/check.py'").submit()
    farm.write("checks/check.py", "print('new check')")
    assert farm("plan", "--json").cell["action"] == "test"
    cell = farm.submit().cell
    assert (cell["reused"], stages(cell)) == (True, ["test"])
    assert "==> repair" in farm.log()
    assert "new check" in farm.log()
    assert "old check" not in farm.log()
    script(farm, rest="[test]\nfiles = 'checks'\nrun = 'false'")
    assert [stages(farm.submit(expect=1).cell) for _ in range(2)] == [["test"], ["test"]]


def test_plan_says_which_part_of_the_key_changed(farm):
    def changed():
        return farm("plan", "--json").cell["changed"]

    assert script(farm)("plan", "--json").cell["why"] == "never built"
    assert not list(farm.home.glob("store/*/*"))
    farm.submit()
    assert script(farm, rest="timeout = '1h'")("plan", "--json").cell["action"] == "reuse"
    script(farm, f"{MAKE} --text other")
    assert changed() == ["steps"]
    script(farm, rest="env = { A = 'b' }")
    assert changed() == ["environment"]
    script(farm, rest="image = 'linux-cu129'")
    assert changed()[0] == "image"
    script(farm).write("new.txt", "")
    assert "changed since the last run: source" in farm("plan").out


def test_a_changed_byte_is_caught_by_fetch_and_never_reused(farm):
    first = script(farm).submit()
    (wheel,) = farm.home.glob("store/runs/*/*/*.whl")
    wheel.write_bytes(wheel.read_bytes()[:-1] + b"!")
    assert "has changed" in farm("fetch", "latest", "-o", "../out", expect=1).err
    assert not list(farm.project.glob("../out/*/*.whl"))
    again = farm.submit()
    assert (again.cell["reused"], again.digests) == (False, first.digests)


def test_a_pure_wheel_is_shared_unless_the_build_looks_at_the_python(farm):
    pure = f"{MAKE} --tag py3-none-any"
    settings = {
        "same": run_(pure),
        "named": run_(f"{pure} --text $FARM_PYTHON"),
        "apart": run_(pure) + "\nbuild.share_wheels = false",
        "old": run_(f"{pure} --metadata 'Requires-Python: <3.13'"),
    }
    cases(farm, settings, python=["3.12", "3.13"])
    shared = [name for name, cell in farm.submit().cells.items() if cell["shared_from"]]
    assert shared == ["cp313-cpu-same-linux_x86_64"]
    farm.write("build.sh", f"{pure} --text $FARM_PYTHON")
    assert (
        len(set(map(tuple, script(farm, "sh build.sh", python=["3.12", "3.13"]).submit().digests.values())))
        == 2
    )


def test_the_longest_cell_of_the_last_run_starts_first(farm):
    by_case = cases(farm.sandbox("bubblewrap", "slots = 1"), {"short": "", "long": run_("sleep 8", MAKE)})
    for first in ("short", "long"):
        cells = by_case(farm.submit("--rebuild"))
        assert min(cells, key=lambda name: cells[name]["spans"][0]["started"]) == first


def test_a_nightly_has_its_first_nights_date_so_a_night_with_no_change_builds_nothing(farm):
    script(farm, rest="[test]\nrun = 'pip show tiny'")
    days = {time.strftime("%Y%m%d", time.gmtime(time.time() + later)) for later in (0, 600)}
    assert farm.submit("--nightly").cell["wheels"][0]["name"].split("-")[1] in {
        f"1.0.dev{day}" for day in days
    }
    (date,) = farm.home.glob("store/nightlies/*")
    date.write_text("20200102")
    farm.submit("--nightly")
    assert "Version: 1.0.dev20200102" in farm.log()
    assert farm.submit("--nightly").json["machines"] == []
    with zipfile.ZipFile(max(farm.home.glob("store/runs/*/*/*.whl"))) as wheel:
        assert (
            "tiny-1.0.dev20200102.dist-info/METADATA"
            in wheel.read("tiny-1.0.dev20200102.dist-info/RECORD").decode()
        )


def test_records_with_unknown_fields_open_and_a_newer_format_is_named(farm):
    run = script(farm).submit().json["run"]
    path = farm.home / "store/runs" / run / "run.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"later": 1}))
    assert farm("status", run[:20], "--json").json["status"] == "passed"
    path.write_text(json.dumps(record | {"schema": 2}))
    assert "Upgrade wheelfarm" in farm("status", run, expect=2).err


def test_fetching_into_the_project_changes_no_key_and_resume_leaves_a_whole_run_alone(farm):
    run = script(farm).submit().json
    farm("fetch", "latest")
    assert farm("plan", "--json").cell["action"] == "reuse"
    assert farm("resume", "latest", "--json").json["ended"] == run["ended"]
    farm.write("wheelhouse/notes.txt", "the user's own")
    assert farm("plan", "--json").cell["action"] == "build"


def test_the_farms_own_files_in_the_project_change_no_key(farm):
    script(farm).submit("--junit", "results/ci/junit.xml", "--markdown", "summary.md")
    farm("report", "latest")
    farm("fetch", "latest", "-o", "out")
    farm("report", "latest", "-o", "out/index.html", "--links", ".")
    farm.write("images/other.toml", 'extends = "linux"')
    farm("images", "lock")
    assert farm("plan", "--json").cell["action"] == "reuse"
    for name in ("images/labels.toml", "images/other-tool.lock", "registry.lock", "report.html"):
        own = farm.write(name, "colour = 'red'")
        assert farm("plan", "--json").cell["changed"] == ["source"]
        own.unlink()
    farm.write("README.md", "# Tiny\n")
    farm("resume", "latest", "--markdown", "README.md")
    assert "| passed |" in (farm.project / "README.md").read_text()
    assert farm("plan", "--json").cell["changed"] == ["source"]


def test_a_run_that_is_taken_up_from_the_store_tests_with_its_locks_pins(farm):
    script(farm, rest="[test]\nrequires = 'six'\nrun = 'test -e /farm/requirements/six-1.16.0-*'")
    matrix, lock = farm.project / "release.toml", farm.project / "release.lock"
    loose = matrix.read_text()
    matrix.write_text(loose.replace("'six'", "'six==1.16.0'"))
    farm("lock")
    matrix.write_text(loose)
    lock.write_text(lock.read_text().replace('"six==1.16.0"', '"six"'))
    farm.sandbox("bubblewrap", "hourly_price = 3600").submit("--max-cost", 0, expect=1)
    assert farm("resume", "latest", "--max-cost", 1000, "--json").cell["tests"] == "passed"


def test_a_rebuild_that_differed_is_remembered_when_the_wheel_is_reused(farm):
    script(farm, f"{MAKE} --text $RANDOM$RANDOM").submit("--verify", expect=1)
    assert [farm.submit().cell["verdict"] for _ in range(2)] == ["different"] * 2
