"""The gates that can be judged from a cell's wheels alone."""

from collections.abc import Callable, Iterator
from pathlib import Path

from farm.errors import CheckFailed
from farm.inputs.package_index import PackageIndex
from farm.model.plan import CellPlan, RunPlan
from farm.model.records import Flaw, StoredFile
from farm.platforms.linux import promised_glibc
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
    if gates.manylinux and cell.target.libc == "glibc":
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
    if not (gates.modules or gates.like):
        return []
    # Imported late, since `farm plan` reads this file for the names alone.
    from farm.wheels.changes.like import check_like, check_modules

    flaws = check_modules(cell, fetch()) if gates.modules else []
    return flaws + (check_like(plan, cell, fetch(), index) if gates.like else [])


def _too_new(wheel: Path, level: str) -> Iterator[str]:
    allowed = 2, int(level.removeprefix("2_"))
    tags = wheel.stem.rpartition("-")[2]
    if tags != "any" and not ((promised := promised_glibc(tags)) and promised <= allowed):
        yield f"{wheel.name} has no tag for manylinux_{level} or older"
        return
    # A wheel that was not repaired may claim any tag.
    for name, content in binaries(wheel):
        if (needed := newest_glibc(content)) and needed > allowed:
            yield f"{name} needs glibc {needed[0]}.{needed[1]}"
