"""Many cells, many machines and many runs."""

import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Row, farm, limit, timed
from tests.rigs.cli import Farm
from tests.rigs.programs import ROOT

ROUNDS = 3
SCRIPT = '[build]\nrecipe = "script"\nrun = "python make_wheel.py --text $FARM_CELL"\n'


def measure(scratch: Path) -> Iterator[Row]:
    axes = "".join(f"{axis} = {list(range(count))}\n" for axis, count in (("a", 50), ("b", 40)))
    rest = f'{axes}{SCRIPT}env = {{ A = "{{a}}" }}\n[test]\nrun = "true"\n'
    large = Farm(scratch / "plan").use("tiny").matrix(rest, python=["3.10", "3.11", "3.12", "3.13", "3.14"])
    plans = [farm(large.project, large.home, "plan") for _ in range(ROUNDS)]
    assert len({cell["key"] for cell in plans[0][1]["cells"]}) == 10_000
    yield limit("`plan` of 10,000 cells", statistics.median(seconds for seconds, _ in plans), 3)

    few, many = (_simulated(scratch, cells) for cells in (100, 1000))
    yield limit("1,000 cells on 200 simulated machines, memory", many["megabytes"], 300, "MB")
    for what, unit in (("seconds", "s"), ("megabytes", "MB")):
        label = f"The same, {'processor time' if unit == 's' else 'memory'}"
        yield Row(label, many[what], few[what], "100 cells on 20", unit, at_most=10)

    real = (
        Farm(scratch / "real").use("tiny").matrix(f"n = {list(range(200))}\n{SCRIPT}").sandbox("bubblewrap")
    )
    seconds, run = farm(real.project, real.home, "submit")
    wheels = farm(real.project, real.home, "fetch", "latest", "-o", str(scratch / "fetched"))[1]["files"]
    count = len({wheel["sha256"] for wheel in wheels if wheel["path"].endswith(".whl")})
    yield Row(f"200 real short cells in {seconds:.0f} s", count, 200, "submitted", "wheels", at_least=1)

    record = json.dumps(run | {"cells": run["cells"][:8]})
    for number in range(5000):
        name = f"20200101-000000-{number:09}"
        (real.home / "store/runs" / name).mkdir()
        (real.home / "store/runs" / name / "run.json").write_text(record.replace(run["run"], name))
    seconds = statistics.median(farm(real.project, real.home, "status")[0] for _ in range(ROUNDS))
    yield limit("`status` on a store with 5,000 runs", seconds, 1)


def _simulated(scratch: Path, cells: int) -> dict[str, float]:
    project = Farm(scratch / f"simulated{cells}").use("tiny").matrix(f"n = {list(range(cells))}\n{SCRIPT}")
    argv = [
        sys.executable,
        "-m",
        "benchmarks.simulated_pool",
        project.project / "release.toml",
        str(cells // 5),
    ]
    return json.loads(timed(argv, ROOT, **project.env)[1])
