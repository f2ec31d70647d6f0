"""The data files, each read once."""

import csv
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from farm.recipes.tensorflow.compat.versions import Span, Version, parse, series

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Toolkit:
    version: str
    msvc: range
    newest_gcc: int


@dataclass(frozen=True)
class Studio:
    year: int
    major: int
    updates: list[int]


@dataclass(frozen=True)
class OnSystem:
    first_with_clang: str
    clang_config: str
    cuda_paths: str
    flags: dict[str, str]
    flags_before_wheel_target: Sequence[str] = ()
    last_with_cuda: str | None = None
    downloads_clang: bool = False
    has_xla: bool = False
    has_nccl: bool = False


@dataclass(frozen=True)
class Limits:
    """limits.toml, which explains each field."""

    toolkits: dict[Version, Toolkit]
    studios: list[Studio]
    capabilities: dict[str, Span]
    systems: dict[str, OnSystem]
    first_with_hermetic_python: Version
    first_with_eigen_for_vs2019: Version
    releases_for_cuda: dict[int, Span]
    releases_for_cudnn: dict[int, Span]
    bazel_for_release: dict[Version, Span]


@dataclass(frozen=True)
class TestedBuild:
    """A row of TensorFlow's table of tested builds. `cuda` and `cudnn` are empty for a CPU build."""

    os: str
    accelerator: str
    tensorflow: str
    python_min: str
    python_max: str
    compiler: str
    bazel: str
    cudnn: str
    cuda: str

    @property
    def pythons(self) -> Span:
        return Span.of(self.python_min, self.python_max)

    @property
    def bazels(self) -> Span:
        ends = self.bazel.split("-")
        return Span.of(ends[0], ends[-1])


@cache
def limits() -> Limits:
    data = tomllib.loads((_HERE / "limits.toml").read_text(encoding="utf-8"))
    tensorflow = data["tensorflow"]
    return Limits(
        toolkits={
            parse(version): Toolkit(version, range(row["msvc"][0], row["msvc"][1] + 1), row["newest_gcc"])
            for row in data["toolkits"]
            for version in row["versions"]
        },
        studios=[Studio(**row) for row in data["studios"]],
        capabilities={name: Span.of(*ends) for name, ends in data["capabilities"].items()},
        systems={name: OnSystem(**row) for name, row in data["systems"].items()},
        first_with_hermetic_python=parse(tensorflow["first_with_hermetic_python"]),
        first_with_eigen_for_vs2019=parse(tensorflow["first_with_eigen_for_vs2019"]),
        releases_for_cuda={int(major): Span.of(*ends) for major, ends in tensorflow["cuda"].items()},
        releases_for_cudnn={int(major): Span.of(*ends) for major, ends in tensorflow["cudnn"].items()},
        bazel_for_release={parse(name): Span.of(*ends) for name, ends in tensorflow["bazel"].items()},
    )


def toolkit(cuda: str) -> Toolkit | None:
    toolkits = limits().toolkits
    return toolkits.get(parse(cuda)[:3]) or toolkits.get(series(cuda))


@cache
def all_tested_builds() -> tuple[TestedBuild, ...]:
    with (_HERE / "tested-builds.csv").open(encoding="utf-8", newline="") as file:
        return tuple(TestedBuild(**row) for row in csv.DictReader(file))


@cache
def tested_builds(tensorflow: str) -> tuple[TestedBuild, ...]:
    """The rows of this release, whatever its patch number. Empty for one that the table lacks."""
    return tuple(row for row in all_tested_builds() if series(row.tensorflow) == series(tensorflow))


@cache
def tested_build(tensorflow: str, os: str, gpu: bool) -> TestedBuild | None:
    """The row that fits best. The table has gaps, such as 2.13 on Windows."""
    rows = tested_builds(tensorflow)
    return max(rows, key=lambda row: (row.os == os, bool(row.cuda) == gpu), default=None)
