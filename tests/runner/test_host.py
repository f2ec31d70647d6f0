"""The host sandbox on Linux, on this machine and over SSH."""

import os
import re
import sys
from pathlib import Path

import psutil
import pytest

from tests.rigs.cli import Farm, kill
from tests.rigs.sshd import logins_through
from tests.rigs.tiny import IMPORT, MAKE, script
from tests.rigs.waiting import wait_until

pytestmark = pytest.mark.real

PYTHON = "{}.{}".format(*sys.version_info)


def host(folder, pool='kind = "local"\n'):
    farm = Farm(folder)
    farm.write("config.toml", f'[pools.here]\n{pool}sandbox = "host"\nslots = 2\n')
    (folder / "bin").mkdir()
    farm.write(
        "images/linux.toml",
        f"""
        [machine]
        pythons = {{ "{PYTHON}" = "{os.path.realpath(sys.executable)}" }}
        path = ["{folder}/bin", "{Path(sys.executable).parent}"]
        tools = {{ uv = "0" }}
        root = "{folder}/root"
        """,
    )
    return farm


def build(farm, *commands, axes="", rest=""):
    return script(farm, commands, rest, axes, python=[PYTHON])


def sleepers(tmp_path):
    return [p for p in psutil.process_iter(["cmdline"]) if f"{tmp_path}/sleeper" in (p.info["cmdline"] or ())]


@pytest.fixture
def over_ssh(tmp_path):
    with logins_through(
        tmp_path / "sshd", tmp_path / "sshd", 'echo Welcome; eval "$SSH_ORIGINAL_COMMAND"'
    ) as lines:
        yield host(tmp_path, lines)


def until_go(tmp_path):
    return f"echo started; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo went on"


def test_jobs_take_turns_at_one_clean_folder(tmp_path):
    commands = ['test "$PWD" = "$ROOT/src"', "mkdir ../mine", until_go(tmp_path), "chmod 500 .", MAKE]
    rest = f'env = {{ ROOT = "{tmp_path}/root" }}\n{IMPORT}'
    farm = build(host(tmp_path), *commands, axes='n = ["1", "2"]', rest=rest)
    controller = farm.start_until("waiting for another job to leave", "submit", "--json", "--no-cache")
    (tmp_path / "go").touch()
    cells = farm.wait(controller).json["cells"]
    assert [cell["tests"] for cell in cells] == ["passed"] * 2
    assert [path.name for path in (tmp_path / "root").iterdir()] == ["wheelfarm.lock"]
    assert not list((farm.home / "host").iterdir())
    assert farm("shell", "latest", cells[0]["id"], "--", "sh", "-c", "pwd; exit 5", expect=5).out.endswith(
        "/root/src\n"
    )


def test_another_compiler_gets_another_cache(tmp_path):
    farm = build(host(tmp_path), "grep -o 'namespace = .*' $CCACHE_DIR/ccache.conf", MAKE)

    def namespace(patch):
        (tmp_path / "bin/gcc").write_text(f"#!/bin/sh\n# {patch}\necho 'gcc (Maker 9.9-1) 12.2.0'\n")
        (tmp_path / "bin/gcc").chmod(0o755)
        assert "gcc 12.2.0" in farm.submit("--rebuild").cell["notes"][0]
        return re.search(r"^namespace = (\w+)", farm.log(), re.M)[1]

    assert namespace("old") == namespace("old") != namespace("patched")


def test_a_folder_of_the_users_is_not_emptied(tmp_path):
    farm = build(host(tmp_path), MAKE)
    (tmp_path / "root").mkdir()
    (tmp_path / "root/thesis.tex").write_text("years of work")
    assert "holds files that are not the farm's" in farm.submit(expect=3).cell["reason"]
    assert (tmp_path / "root/thesis.tex").exists()


def test_images_and_sandboxes_that_do_not_match_are_refused(tmp_path):
    farm = build(host(tmp_path), MAKE).sandbox("bubblewrap")
    assert "describes a machine, and no container can run it" in farm.submit(expect=3).cell["reason"]
    (farm.sandbox("host").project / "images/linux.toml").unlink()
    (farm.project / "release.lock").unlink()
    assert "needs a container" in farm.submit(expect=3).cell["reason"]


def test_a_job_outlives_its_controller(over_ssh, tmp_path):
    farm = build(over_ssh, until_go(tmp_path), MAKE)
    kill(farm.start_until("\nstarted", "submit"))
    (tmp_path / "go").touch()
    assert farm("resume", "latest", "--json").cell["attempts"] == 1
    assert farm.log().count("\nstarted\nwent on\n") == 1
    assert not list((tmp_path / "sshd/.wheelfarm").iterdir())
    assert farm("shell", "latest", "cp", "--", "sh", "-c", "pwd; exit 5", expect=5).out.endswith(
        "/root/src\n"
    )


def test_a_cut_connection_loses_nothing(over_ssh, tmp_path):
    farm = build(over_ssh, until_go(tmp_path), MAKE)
    controller = farm.start_until("\nstarted")
    (server,) = (
        child for child in psutil.Process().children() if str(tmp_path / "sshd") in " ".join(child.cmdline())
    )
    sessions = server.children()
    assert sessions
    for session in sessions:
        session.kill()
    (tmp_path / "go").touch()
    assert farm.wait(controller).cell["attempts"] == 1
    assert farm.log().count("\nstarted\nwent on\n") == 1


def test_cancelling_ends_every_process(over_ssh, tmp_path):
    sleeper = f"setsid python -c 'import time; time.sleep(3600)' {tmp_path}/sleeper"
    farm = build(over_ssh, f"({sleeper} &); sleep 3600")
    controller = farm.start("submit", "--json")
    wait_until(lambda: sleepers(tmp_path), "the job runs")
    farm("cancel", "latest")
    assert farm.wait(controller, expect=None).cell["status"] == "cancelled"
    assert not sleepers(tmp_path)


def test_two_cuda_toolkits_must_agree(tmp_path):
    farm = build(host(tmp_path), MAKE)
    for folder, version in ((tmp_path, "10.1"), (tmp_path / "cuda", "10.0")):
        (folder / "bin").mkdir(parents=True, exist_ok=True)
        (folder / "bin/nvcc").write_text(f"#!/bin/sh\necho Cuda compilation tools, release {version}, V9.9.9")
        (folder / "bin/nvcc").chmod(0o755)
    (tmp_path / "cuda/include").mkdir()
    parts = {"MAJOR": 7, "MINOR": 4, "PATCHLEVEL": 2}
    (tmp_path / "cuda/include/cudnn.h").write_text(
        "".join(f"#define CUDNN_{p} {n}\n" for p, n in parts.items())
    )
    machine = (farm.project / "images/linux.toml").read_text()
    farm.write("images/linux.toml", f'cuda = "10.0"\nenv.CUDA_PATH = "{tmp_path}/cuda"\n{machine}')
    assert "cuda is 10.1 on PATH but 10.0 in CUDA_PATH" in farm.submit(expect=3).cell["reason"]
    (tmp_path / "bin/nvcc").unlink()
    assert "cuda 10.0, cudnn 7.4.2" in farm.submit().cell["notes"][0]


def test_a_compile_that_failed_is_found_in_the_log(tmp_path):
    farm = build(
        host(tmp_path), "echo 'fast.c(3): fatal error C1083: no such file'", f"{MAKE} --tag py3-none-any"
    )
    assert [warning[:23] for warning in farm.submit().cell["warnings"]] == ["fast.c did not compile,"]
