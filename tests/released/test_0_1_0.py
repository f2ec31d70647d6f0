"""What wheelfarm 0.1.0 (commit dc5ba59) wrote. The archive is its own work, and must not be made again.

It has two projects with their locks, a store, and an index. `project` was built in the built-in image,
verified and published. `host` was built with no container, by Debian's Python.
"""

import tarfile
from pathlib import Path

import pytest

from tests.rigs.cli import Farm
from tests.rigs.files import contents, sha256
from tests.rigs.programs import program

IN_AN_IMAGE, ON_THE_HOST = "20261226-095726-878815d2b", "20261226-095732-617b787b4"


@pytest.fixture
def farm(tmp_path):
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return Farm(tmp_path)


def test_its_runs_open_fetch_and_publish(farm, tmp_path):
    assert [run["run"] for run in farm("status", "--json").json["runs"]] == [ON_THE_HOST, IN_AN_IMAGE]
    run = farm("status", "latest", "--json")
    assert (run.json["run"], [cell["warnings"] for cell in run.cells.values()]) == (IN_AN_IMAGE, [[], []])
    assert "==> test" in farm.log("cp312")
    assert "no diagnostic log" in farm("logs", "latest", "--diagnostic", expect=2).err
    farm("report", "latest", "-o", "../report.html")
    farm("fetch", "latest", "-o", "../out")
    wheels = sorted(tmp_path.glob("out/*/*.whl"))
    assert [[sha256(wheel.read_bytes())] for wheel in wheels] == list(run.digests.values())
    farm("verify", wheels[0])
    before = contents(tmp_path / "index")
    assert [
        file["new"] for file in farm("publish", "latest", "--to", "../index", "--json").json["files"]
    ] == [False]
    assert contents(tmp_path / "index") == before
    assert [file["new"] for file in farm("publish", "latest", "--to", "../new", "--json").json["files"]] == [
        True
    ]


def test_its_lock_is_read_and_its_results_are_not_planned_for_reuse(farm):
    assert [cell["action"] for cell in farm("plan", "--json").cells.values()] == ["build", "build"]


@pytest.mark.real
def test_its_lock_builds_unchanged_and_its_results_are_not_reused(farm):
    lock = (farm.project / "release.lock").read_bytes()
    run = farm.submit("--locked")
    assert [cell["reused"] for cell in run.cells.values()] == [False, False]
    farm("lock")
    assert (farm.project / "release.lock").read_bytes() == lock
    farm("diff", IN_AN_IMAGE, run.json["run"])


def test_verify_names_the_version_that_can_make_its_image_and_changes_nothing(farm):
    before = contents(farm.home / "store")
    assert "wheelfarm 0.1.0 (commit dc5ba59)" in farm("verify", IN_AN_IMAGE, expect=2).err
    assert contents(farm.home / "store") == before


@pytest.mark.real
def test_a_run_whose_image_is_not_assembled_verifies_with_its_own_runner(farm, tmp_path):
    program("/usr/bin/python3.11")
    verified = farm("verify", ON_THE_HOST, "--json", "--config", tmp_path / "host/config.toml")
    assert verified.cell["verdict"] == "identical"
