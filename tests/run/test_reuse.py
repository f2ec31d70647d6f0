"""Reuse where it takes a real job, store or index. tests/execution/test_reuse.py has the rest."""

import time
import zipfile

import pytest

from tests.rigs.cli import Farm
from tests.rigs.tiny import IMPORT, script
from tests.run.cases import stages

pytestmark = pytest.mark.real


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
