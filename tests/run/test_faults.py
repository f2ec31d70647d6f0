"""Real faults end in success or a clear error, and the next run needs no clean-up by hand."""

import json
import os
import shlex
import shutil
import subprocess
import time

import psutil
import pytest

from farm.sandboxes.labels import labels
from tests.rigs.cli import Farm, kill
from tests.rigs.disks import on_a_small_disk
from tests.rigs.engine import docker_engine
from tests.rigs.minio import running_minio
from tests.rigs.programs import FARM
from tests.rigs.proxy import Proxy
from tests.rigs.tiers import long_but
from tests.rigs.tiny import IMPORT, MAKE, script
from tests.run.cases import cases, run_
from tests.run.leftovers import left_behind

pytestmark = pytest.mark.real


def test_two_submits_at_once_share_one_home_and_one_store(farm):
    farm.use("hello").matrix(python=["3.12", "3.13"])
    first, second = map(farm.wait, [farm.start("submit", "--json") for _ in range(2)])
    assert first.digests == second.digests
    assert first.json["run"] != second.json["run"]
    assert farm.submit("--locked").json["machines"] == []


def test_a_wheel_built_while_the_store_is_down_is_stored_by_resume(farm, tmp_path):
    (tmp_path / "minio").mkdir()
    with running_minio(tmp_path / "minio") as minio, Proxy(int(minio.endpoint.rpartition(":")[2])) as proxy:
        table = minio.store_table().replace(minio.endpoint, f"http://127.0.0.1:{proxy.port}")
        farm.sandbox("bubblewrap", table).env |= minio.environment
        large = "head -c 3M /dev/urandom > noise"
        script(farm, ["echo began$((1+1))", large, f"{MAKE} --add noise"], IMPORT)
        process = farm.start("submit", "--json")
        proxy.fail_after(1 << 20)
        cell = farm.wait(process, expect=3).cell
        assert "could not be stored" in cell["reason"]
        proxy.mend()
        resumed = farm("resume", "latest", "--json").cell
        assert (resumed["status"], resumed["attempts"]) == ("passed", 1)
        assert farm("fetch", "latest").out.count(".whl\n") == 1
        assert "began2" in farm.log()


def in_small_folder(farm, folder, megabytes, shell):
    """Run commands, in which `farm` is a function, while `folder` is a small file system."""
    commands = f'farm() {{ {shlex.join(FARM)} "$@"; }}\n{shell}'
    argv = on_a_small_disk(folder, ["bash", "-c", commands, folder], megabytes)
    ended = subprocess.run(argv, cwd=farm.project, env=os.environ | farm.env, capture_output=True, text=True)
    assert "Traceback" not in ended.stderr, ended.stderr
    assert "a bug in wheelfarm" not in ended.stdout, ended.stdout
    return ended.stdout


def test_a_full_disk_on_a_worker_is_the_machines_fault(farm):
    cases(farm, {"filling": run_("cat /dev/zero > large"), "modest": ""})
    farm.write(
        "config.toml", "attempts = 2\n[pools.local]\nkind = 'local'\nsandbox = 'bubblewrap'\nslots = 1"
    )
    out = in_small_folder(farm, farm.home / "work", 64, "farm submit --json")
    filling, modest = json.loads(out)["cells"]
    assert (filling["status"], filling["attempts"], modest["status"]) == ("error", 2, "passed")
    assert "disk filled up" in filling["reason"]


def test_a_full_disk_on_the_controller_is_a_clear_error_and_the_next_run_passes(farm):
    script(farm, ["head -c 6M /dev/urandom > noise", f"{MAKE} --add noise"])
    farm.sandbox("bubblewrap", f"[store]\nurl = '{farm.home / 'small'}'")
    out = in_small_folder(
        farm,
        farm.home / "small",
        16,
        'head -c 12M /dev/zero > "$0/other"; farm submit; echo "exit $?"\n'
        'rm "$0/other"; farm submit; echo "exit $?"',
    )
    first, second, _ = out.split("exit ")
    assert "could not be stored" in first
    assert second.startswith("3\n")
    assert "reused" in second
    assert out.endswith("exit 0\n")


@pytest.mark.parametrize("megabytes", long_but(300, of=[300, 1024]))
def test_a_build_that_prints_more_than_the_controller_may_hold_passes(farm, megabytes):
    script(farm, [f"head -c {megabytes}M < <(yes 'warning: a line of a talkative build')", MAKE])
    process = farm.start("submit", fresh=True)
    peak = 0
    while process.poll() is None:
        peak = max(peak, psutil.Process(process.pid).memory_info().rss)
        time.sleep(0.1)
    farm.wait(process)
    assert next(farm.home.glob("store/runs/*/*/build.log")).stat().st_size > megabytes << 20
    assert peak < 250e6
    shutil.rmtree(farm.home)


def test_gc_finds_what_a_run_left_with_no_local_state_and_touches_nothing_else(tmp_path):
    with docker_engine() as client:
        farm = script(Farm(tmp_path).sandbox("docker"), "echo waiting$((1+1)); sleep 600")
        process = farm.start_until("waiting2", "submit")
        kill(process)
        run = farm("status", "latest", "--json").json["run"]
        shutil.rmtree(farm.home)
        image = farm("images", "build", "linux", "--json").json["docker"]
        expired, stranger = (
            client.containers.create(image, ["true"], labels=marks)
            for marks in (labels("old", "old-m1", time.time() - 1), {"wheelfarm-run": "not ours"})
        )
        try:
            assert [each["name"] for each in farm("gc", "--dry-run", "--json").json["removed"]] == [
                expired.name
            ]
            assert [each["name"] for each in farm("gc", "--json").json["removed"]] == [expired.name]
            assert left_behind(farm, run)
            farm("gc", "--run", run)
            assert left_behind(farm, run) == left_behind(farm, "old") == []
        finally:
            stranger.remove()


@pytest.mark.parametrize("cleaning", [("gc", "--abandoned"), ("cancel", "latest")])
def test_an_abandoned_run_can_be_cleaned_up(farm, cleaning):
    process = script(farm, "echo waiting$((1+1)); sleep 600").start_until("waiting2", "submit")
    farm("gc", "--abandoned")
    assert process.poll() is None
    kill(process)
    run = farm("status", "latest", "--json").json["run"]
    assert left_behind(farm, run)
    farm(*cleaning)
    assert left_behind(farm, run) == []
    assert (farm.home / "store/runs" / run / "report.html").exists() == ("cancel" in cleaning)
