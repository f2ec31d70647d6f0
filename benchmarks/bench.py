"""What the benchmarks share: rows of results, a clock, and the command in a home of its own."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTHONS = ["3.11", "3.12", "3.13", "3.14"]


@dataclass(frozen=True)
class Row:
    work: str
    ours: float
    peer: float
    against: str
    unit: str = "s"
    at_most: float | None = None
    at_least: float | None = None

    @property
    def ratio(self) -> float:
        return self.ours / self.peer

    @property
    def holds(self) -> bool:
        return (self.at_least or 0) <= self.ratio <= (self.at_most or self.ratio)


def limit(work: str, ours: float, most: float, unit: str = "s") -> Row:
    return Row(work, ours, most, "a fixed limit", unit, at_most=1.0)


def timed(argv: list[str | Path], cwd: Path, **env: str) -> tuple[float, str]:
    """The wall time and the standard output of a command that must succeed."""
    began = time.perf_counter()
    ended = subprocess.run(
        argv, cwd=cwd, env=os.environ | env, capture_output=True, text=True, errors="replace"
    )
    if ended.returncode:
        sys.exit(f"{argv} failed:\n{ended.stdout[-3000:]}\n{ended.stderr[-3000:]}")
    return time.perf_counter() - began, ended.stdout


def farm(project: Path, home: Path, *arguments: str, **env: str) -> tuple[float, dict]:
    argv = [sys.executable, "-P", "-m", "farm", *arguments, "--json"]
    seconds, out = timed(argv, project, FARM_HOME=str(home), **env)
    return seconds, json.loads(out)


def write_project(project: Path, matrix: str = "", config: str = "", sandbox: str = "docker") -> None:
    head = f'[source]\npath = "."\n[matrix]\npython = {json.dumps(PYTHONS)}\n'
    (project / "release.toml").write_text(head + matrix)
    (project / "config.toml").write_text(f'[pools.local]\nkind = "local"\nsandbox = "{sandbox}"\n{config}')


@cache
def built_image() -> dict:
    """The built-in image, which both sides use. It is ready before any clock starts."""
    return farm(ROOT, ROOT / ".rigs" / "home", "images", "build", "linux")[1]
