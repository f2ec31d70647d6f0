"""What the benchmarks share: rows of results, a clock, and the command in a home of its own."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.rigs.programs import FARM, ROOT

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


def medians(rounds: Sequence[Sequence[float]]) -> tuple[float, float]:
    """Ours and the peer's, from one such pair for each round."""
    ours, peer = map(statistics.median, zip(*rounds, strict=True))
    return ours, peer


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
    argv = [*FARM, *arguments, "--json"]
    seconds, out = timed(argv, project, FARM_HOME=str(home), **env)
    return seconds, json.loads(out)


def write_project(project: Path, matrix: str = "", config: str = "") -> None:
    head = f'[source]\npath = "."\n[matrix]\npython = {json.dumps(PYTHONS)}\n'
    (project / "release.toml").write_text(head + matrix)
    (project / "config.toml").write_text(f'[pools.local]\nkind = "local"\nsandbox = "docker"\n{config}')


@cache
def built_image() -> dict:
    """The built-in image, which both sides use. It is ready before any clock starts."""
    return farm(ROOT, ROOT / ".rigs" / "home", "images", "build", "linux")[1]
