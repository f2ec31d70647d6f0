"""The controller's memory while a 2 GB wheel and a 2 GB log pass through it, from Docker to the store."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Row, built_image, limit, write_project
from tests.rigs.programs import FARM

MAKE_WHEEL = """
import base64, hashlib, os, zipfile

block = os.urandom(1 << 20)
files = {
    "large.bin": [block] * 2048,
    "large-1.dist-info/METADATA": [b"Metadata-Version: 2.1\\nName: large\\nVersion: 1\\n"],
    "large-1.dist-info/WHEEL": [b"Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"],
}
record = "large-1.dist-info/RECORD,,\\n"
with zipfile.ZipFile(os.environ["FARM_OUT"] + "/large-1-py3-none-any.whl", "w") as wheel:
    for name, chunks in files.items():
        digest = hashlib.sha256()
        with wheel.open(name, "w", force_zip64=True) as member:
            for chunk in chunks:
                digest.update(chunk)
                member.write(chunk)
        encoded = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
        record += f"{name},sha256={encoded},{sum(map(len, chunks))}\\n"
    wheel.writestr("large-1.dist-info/RECORD", record)
"""
MATRIX = """
[build]
recipe = "script"
run = ["python make_wheel.py", "head -c 2G < <(yes 'a line of a very talkative build')"]
[test]
run = ["test -s $VIRTUAL_ENV/lib/python*/site-packages/large.bin"]
"""


def measure(scratch: Path) -> Iterator[Row]:
    project = scratch / "project"
    project.mkdir()
    (project / "make_wheel.py").write_text(MAKE_WHEEL)
    write_project(project, MATRIX)
    built_image()
    commands = [["submit", "--only=cp312-*"], ["fetch", "latest", "-o", str(scratch / "fetched")]]
    peak = max(_peak_megabytes(command, project, scratch / "home") for command in commands)
    assert sorted(path.stat().st_size >> 30 for path in scratch.glob("fetched/*/*.[lw][oh][gl]")) == [2, 2]
    yield limit("Controller, memory for a 2 GB wheel and a 2 GB log", peak, 250, "MB")


def _peak_megabytes(arguments: list[str], project: Path, home: Path) -> float:
    argv, env = [*FARM, *arguments], os.environ | {"FARM_HOME": str(home)}
    with subprocess.Popen(
        argv, cwd=project, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as farm:
        said = farm.stderr.read()
        _, status, usage = os.wait4(farm.pid, 0)
    assert status == 0, said
    return usage.ru_maxrss * 1024 / 1e6
