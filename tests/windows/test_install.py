"""The script that installs a Windows image, under real PowerShell."""

import json
import os
import shutil
import subprocess

import pytest

from tests.rigs.archives import zip_of
from tests.rigs.files import sha256
from tests.rigs.programs import ROOT, program

pytestmark = pytest.mark.windows


def powershell(*arguments, folder):
    env = os.environ | {"HOME": str(folder), "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    argv = [program("pwsh"), "-NoProfile", "-NonInteractive", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, env=env | {"POWERSHELL_UPDATECHECK": "Off"})


def install(folder, *steps):
    shutil.copy(ROOT / "Dockerfiles/windows/install.ps1", folder)
    plan = {"identity": "test", "env": {"PATH": "/nowhere"}, "steps": steps}
    (folder / "image.json").write_text(json.dumps(plan))
    return powershell("-File", folder / "install.ps1", folder=folder)


def offered(server, name, content):
    server.files[f"/{name}"] = content
    return {
        "name": name,
        "download": {"url": f"http://{server.host}/{name}", "sha256": sha256(content), "file": name},
    }


def installer(server, name, script):
    return offered(server, name, script.encode()) | {
        "program": "/bin/sh",
        "arguments": '"{file}" "two words"',
    }


def test_scripts_parse_and_are_ascii(tmp_path):
    scripts = [
        path for folder in ("Dockerfiles", "images", "farm") for path in (ROOT / folder).rglob("*.ps1")
    ]
    assert scripts
    parse = "[Management.Automation.Language.Parser]::ParseFile('{}', [ref]$null, [ref]$faults)"
    counts = (f"$faults = $null; $null = {parse.format(script)}; $faults.Count" for script in scripts)
    faults = powershell("-Command", "; ".join(counts), folder=tmp_path).stdout.split()
    assert dict(zip(scripts, faults, strict=True)) == dict.fromkeys(scripts, "0")
    assert [script for script in scripts if not script.read_bytes().isascii()] == []


def test_install_runs_unpacks_and_copies(tmp_path, server):
    archive = zip_of(("cuda/include/cudnn.h", b"header", 0o644))
    toolkit = tmp_path / "CUDA toolkit"
    script = f"mkdir -p '{toolkit}/include'; echo \"$1\" > '{toolkit}/include/cuda.h'"
    ran = install(
        tmp_path,
        installer(server, "cuda", script) | {"creates": f"{toolkit}/include/cuda.h"},
        offered(server, "cudnn", archive) | {"unzip_to": str(toolkit)},
        offered(server, "bazel", b"program") | {"copy_to": f"{tmp_path}/tools/bazel.exe"},
    )
    assert (ran.returncode, ran.stdout.splitlines()[-1]) == (0, "Installed the image test"), ran.stderr
    assert {file.name: file.read_text() for file in toolkit.glob("include/*")} == {
        "cuda.h": "two words\n",
        "cudnn.h": "header",
    }
    assert (tmp_path / "tools/bazel.exe").read_bytes() == b"program"


@pytest.mark.parametrize("fault", ["checksum", "missing", "exit", "nothing"])
def test_install_stops_at_a_fault(tmp_path, server, fault):
    step = installer(server, "first", "exit 7" if fault == "exit" else f"touch {tmp_path}/ran")
    server.files |= {
        "checksum": {"/first": f"touch {tmp_path}/ran #".encode()},
        "missing": {"/first": None},
    }.get(fault, {})
    ran = install(tmp_path, step | {"creates": "/nowhere/cl.exe"}, installer(server, "second", "true"))
    said = {"checksum": "has the sha256", "missing": "could not download", "exit": "exit code 7"}
    assert ran.returncode == 1
    assert ran.stdout.splitlines()[-1].startswith("Failed at first: ")
    assert said.get(fault, "cl.exe is missing afterwards") in ran.stdout
    assert (tmp_path / "ran").exists() == (fault == "nothing")
    assert "/second" not in server.asked


def test_install_goes_on_where_it_stopped(tmp_path, server):
    first = installer(server, "first", "true") | {"mark": f"{tmp_path}/installed/first"}
    second = {"mark": f"{tmp_path}/installed/second"}
    assert install(tmp_path, first, installer(server, "second", "false") | second).returncode == 1
    assert install(tmp_path, first, installer(server, "second", "true") | second).returncode == 0
    assert server.asked == ["/first", "/second", "/second"]


def test_3010_is_success(tmp_path):
    """No Linux process can end with so large a code, so the script's own function is given it."""
    install(tmp_path)
    tries = "foreach ($code in 3010, 1603) { try { Assert-Success $code; 'good' } catch { 'bad' } }"
    ran = powershell("-Command", f". {tmp_path}/install.ps1; {tries}", folder=tmp_path)
    assert ran.stdout.split()[-2:] == ["good", "bad"]
