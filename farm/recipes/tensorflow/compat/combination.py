"""What is checked, and what a check finds."""

from dataclasses import dataclass

from farm.errors import InputError, did_you_mean
from farm.recipes.tensorflow.compat.msvc import msc_versions
from farm.recipes.tensorflow.compat.versions import capability, parse

SYSTEMS = ("linux", "windows")
PROGRAMS = {
    "tensorflow": "TensorFlow",
    "python": "Python",
    "bazel": "Bazel",
    "cuda": "CUDA",
    "cudnn": "cuDNN",
    "gcc": "GCC",
}


@dataclass(frozen=True)
class Combination:
    """The versions of one build. What is left out is not checked; no `cuda` means a CPU build."""

    os: str | None = None
    python: str | None = None
    tensorflow: str | None = None
    bazel: str | None = None
    bazelversion: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    gcc: str | None = None
    msvc: str | None = None
    capabilities: tuple[str, ...] = ()
    strong_inline: bool | None = None

    @property
    def system(self) -> str:
        return self.os or ("windows" if self.msvc else "linux")


@dataclass(frozen=True)
class Finding:
    name: str
    refused: bool
    message: str
    way_out: str


def validate(combination: Combination) -> None:
    if combination.system not in SYSTEMS:
        raise InputError(
            f"There are no checks for the system {combination.os!r}.",
            did_you_mean(combination.system, SYSTEMS),
        )
    for field, program in PROGRAMS.items():
        if (text := getattr(combination, field)) is not None:
            parse(text, program)
    if combination.msvc is not None:
        msc_versions(combination.msvc)
    for text in combination.capabilities:
        capability(text)
