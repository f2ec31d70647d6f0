"""What is checked, and what a check finds."""

from dataclasses import dataclass

from farm.errors import InputError, did_you_mean
from farm.platforms import SYSTEMS
from farm.recipes.tensorflow.compat.msvc import msc_versions
from farm.recipes.tensorflow.compat.tables import limits
from farm.recipes.tensorflow.compat.versions import capability, parse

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
        compiler = "msvc" if self.msvc else "gcc"
        return self.os or next(name for name, system in SYSTEMS.items() if system.compiler == compiler)

    @property
    def compiler(self) -> str:
        return SYSTEMS[self.system].compiler


@dataclass(frozen=True)
class Finding:
    name: str
    refused: bool
    message: str
    advice: str


def validate(combination: Combination) -> None:
    if combination.system not in limits().systems:
        raise InputError(
            f"There are no checks for the system {combination.os!r}.",
            did_you_mean(combination.system, limits().systems),
        )
    for field, program in PROGRAMS.items():
        if (text := getattr(combination, field)) is not None:
            parse(text, program)
    if combination.msvc is not None:
        msc_versions(combination.msvc)
    for text in combination.capabilities:
        capability(text)
