"""The gates that can be judged from a cell's wheels alone."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from farm.errors import CheckFailed
from farm.inputs.package_index import PackageIndex
from farm.model.plan import CellPlan, RunPlan
from farm.model.records import Flaw, StoredFile
from farm.model.tags import OLD_MANYLINUX
from farm.wheels.binaries import binaries, cuda_architectures, newest_glibc

GATE_CHECKS: tuple[str, ...] = (
    "modules",
    "like-compiled-module",
    "like-tag",
    "like-glibc",
    "like-python-module",
    "like-library",
    "like-requirements",
    "like-size",
    "like-unmatched",
)
"""The names of the flaws that gates can find."""


def check_gates(
    plan: RunPlan,
    cell: CellPlan,
    wheels: list[StoredFile],
    fetch: Callable[[], list[Path]],
    index: PackageIndex,
) -> list[Flaw]:
    """Raises for a missed limit, and returns what can be overruled by name.

    `fetch` is called only for gates that look inside the wheels.
    """
    gates, problems = cell.gates, list[str]()
    if gates.max_size:
        problems += [
            f"gates.max_size: {wheel.name} has {wheel.size:,} bytes, and may have {gates.max_size:,}"
            for wheel in wheels
            if wheel.size > gates.max_size
        ]
    if gates.manylinux and cell.values["platform"].startswith("linux"):
        problems += [
            f"gates.manylinux: {text}" for path in fetch() for text in _too_new(path, gates.manylinux)
        ]
    if gates.cuda_architectures and cell.values["accelerator"] != "cpu":
        held = {name for path in fetch() for _, file in binaries(path) for name in cuda_architectures(file)}
        if lacking := [name for name in list[str](gates.cuda_architectures) if name not in held]:
            have = ", ".join(sorted(held)) or "no CUDA code"
            problems.append(
                f"gates.cuda_architectures: the wheels lack {', '.join(lacking)}; they hold {have}"
            )
    if problems:
        raise CheckFailed("; ".join(problems))
    flaws = []
    # These are imported late, since `farm plan` reads this file for the names alone.
    if gates.modules:
        from farm.wheels.modules import check_modules

        flaws += check_modules(cell, fetch())
    if gates.like:
        from farm.wheels.changes.like import check_like

        flaws += check_like(plan, cell, fetch(), index)
    return flaws


def _too_new(wheel: Path, level: str) -> Iterator[str]:
    allowed = 2, int(level.removeprefix("2_"))
    tags = wheel.stem.rpartition("-")[2]
    claimed = [int(minor) for minor in re.findall(r"manylinux_2_(\d+)", tags)]
    claimed += [minor for minor, name in OLD_MANYLINUX.items() if f"{name}_" in tags]
    if tags != "any" and not any((2, minor) <= allowed for minor in claimed):
        yield f"{wheel.name} has no tag for manylinux_{level} or older"
        return
    # A wheel that was not repaired may claim any tag.
    for name, content in binaries(wheel):
        if (needed := newest_glibc(content)) and needed > allowed:
            yield f"{name} needs glibc {needed[0]}.{needed[1]}"
