"""The checks. Each says what is wrong; alternatives.py finds what would be right by asking them again."""

from collections.abc import Callable
from dataclasses import dataclass

from farm.errors import InputError, did_you_mean
from farm.platforms import SYSTEMS
from farm.recipes.tensorflow.compat.tables import (
    REDUCED_OPTIMIZE_HUGE_FUNCTIONS,
    VS_2019,
    Span,
    TestedBuild,
    capability,
    describe_msvc,
    dotted,
    limits,
    msc_versions,
    parse,
    pinned_bazel,
    series,
    tested_build,
    tested_builds,
    toolkit,
)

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


@dataclass(frozen=True)
class Problem:
    refused: bool
    message: str


@dataclass(frozen=True)
class Check:
    name: str
    judge: Callable[[Combination], Problem | None]
    fields: tuple[str, ...]
    """What the advice may change, the least disruptive first."""


def _row(given: Combination) -> TestedBuild | None:
    return tested_build(given.tensorflow, given.system, bool(given.cuda)) if given.tensorflow else None


def _msc_versions(given: Combination) -> range:
    return msc_versions(given.msvc) if given.msvc and given.compiler == "msvc" else range(0)


def _cuda_version(given: Combination) -> Problem | None:
    if given.cuda and not toolkit(given.cuda):
        return Problem(False, f"CUDA {given.cuda} is not in the farm's table, so its limits are not checked.")
    return None


def _cuda_msvc(given: Combination) -> Problem | None:
    if not (given.msvc and given.cuda and (cuda := toolkit(given.cuda))):
        return None
    admitted = [version in cuda.msvc for version in _msc_versions(given)]
    if all(admitted):
        return None
    verb = "supports only some updates of" if any(admitted) else "does not support"
    return Problem(
        not any(admitted),
        f"CUDA {given.cuda} {verb} {describe_msvc(given.msvc)}: "
        f"its host_config.h admits _MSC_VER {cuda.msvc[0]} to {cuda.msvc[-1]}.",
    )


def _cuda_gcc(given: Combination) -> Problem | None:
    if not (given.gcc and given.compiler == "gcc" and given.cuda and (cuda := toolkit(given.cuda))):
        return None
    if parse(given.gcc)[0] <= cuda.newest_gcc:
        return None
    return Problem(
        True,
        f"CUDA {given.cuda} does not support GCC {given.gcc}: the newest it admits is {cuda.newest_gcc}.",
    )


def _cuda_capability(given: Combination) -> Problem | None:
    if not (given.cuda and toolkit(given.cuda)):
        return None
    known = limits().capabilities
    faults = [
        f"{name}, which needs CUDA {known[name]}" if name in known else f"{name}, which no toolkit knows"
        for name in dict.fromkeys(map(capability, given.capabilities))
        if name not in known or series(given.cuda) not in known[name]
    ]
    if not faults:
        return None
    return Problem(True, f"CUDA {given.cuda} cannot compile for compute capability {', or '.join(faults)}.")


def _tensorflow_version(given: Combination) -> Problem | None:
    if given.tensorflow and not tested_builds(given.tensorflow):
        return Problem(False, f"TensorFlow {given.tensorflow} is not in the farm's table of tested builds.")
    return None


def _tensorflow_windows_cuda(given: Combination) -> Problem | None:
    last = limits().systems[given.system].last_with_cuda
    if given.tensorflow and given.cuda and last and series(given.tensorflow) > series(last):
        return Problem(
            True,
            f"TensorFlow {given.tensorflow} has no CUDA support on Windows: it ended with {last}, "
            "and configure.py would turn this into a CPU build.",
        )
    return None


def _tensorflow_python(given: Combination) -> Problem | None:
    if not (given.python and (row := _row(given))) or parse(given.python)[:2] in row.pythons:
        return None
    major, minor = series(row.python_max)
    hermetic = series(row.tensorflow) >= limits().first_with_hermetic_python
    hopeless = hermetic or series(given.python) != (major, minor + 1)
    verb = "cannot be built for" if hopeless else "is untested with"
    return Problem(
        hopeless, f"TensorFlow {given.tensorflow} {verb} Python {given.python}: it supports {row.pythons}."
    )


def _tensorflow_bazel(given: Combination) -> Problem | None:
    # A source's own pin knows better than a table of releases.
    if given.bazelversion and pinned_bazel(given.bazelversion):
        return None
    if not (given.bazel and (row := _row(given))) or parse(given.bazel) in row.bazels:
        return None
    major = row.bazels.first[:1]
    hopeless = parse(given.bazel) not in limits().bazel_for_release.get(
        series(row.tensorflow), Span(major, major)
    )
    return _off_the_table(hopeless, str(given.tensorflow), f"Bazel {given.bazel}", str(row.bazels))


def _off_the_table(hopeless: bool, tensorflow: str, used: str, tested: str) -> Problem:
    verb = "cannot be built with" if hopeless else "is untested with"
    return Problem(hopeless, f"TensorFlow {tensorflow} {verb} {used}: it was tested with {tested}.")


def _bazelversion(given: Combination) -> Problem | None:
    if not (given.bazel and given.bazelversion and (pin := pinned_bazel(given.bazelversion))):
        return None
    if parse(given.bazel) in Span(pin, pin):
        return None
    # Before 1.0 every minor version broke things. Small projects often survive a new major; TensorFlow never.
    generation = pin[:1] if pin[0] else pin[:2]
    hopeless = bool(given.tensorflow) and parse(given.bazel) not in Span(generation, generation)
    return Problem(hopeless, f"The source's .bazelversion asks for Bazel {dotted(pin)}, not {given.bazel}.")


def _library(row: TestedBuild, name: str, version: str, tested: str, releases: dict[int, Span]) -> Problem:
    major, release = parse(version)[0], series(row.tensorflow)
    hopeless = major not in releases or release not in releases[major]
    return _off_the_table(hopeless, dotted(release), f"{name} {version}", tested)


def _tensorflow_cuda(given: Combination) -> Problem | None:
    if not (given.cuda and (row := _row(given)) and row.cuda) or series(given.cuda) == series(row.cuda):
        return None
    return _library(row, "CUDA", given.cuda, dotted(series(row.cuda)), limits().releases_for_cuda)


def _tensorflow_cudnn(given: Combination) -> Problem | None:
    if not (given.tensorflow and given.cudnn):
        return None
    row = tested_build(given.tensorflow, given.system, True)
    if not (row and row.cudnn) or parse(given.cudnn) in Span.of(row.cudnn, row.cudnn):
        return None
    return _library(row, "cuDNN", given.cudnn, row.cudnn, limits().releases_for_cudnn)


def _tensorflow_compiler(given: Combination) -> Problem | None:
    if not (row := _row(given)) or row.os != given.system:
        return None
    family, _, tested = row.compiler.partition(" ")
    if given.msvc and (versions := _msc_versions(given)):
        used = describe_msvc(given.msvc)
        same = family == "MSVC" and versions[0] in msc_versions(tested)
    elif given.gcc and given.compiler == "gcc":
        used = f"GCC {given.gcc}"
        same = family == "GCC" and parse(given.gcc)[0] == parse(tested)[0]
    else:
        return None
    return None if same else _off_the_table(False, str(given.tensorflow), used, row.compiler)


def _eigen_nvcc(given: Combination) -> Problem | None:
    if not (given.tensorflow and given.cuda and (versions := _msc_versions(given))):
        return None
    if series(given.tensorflow) >= limits().first_with_eigen_for_vs2019 or versions[0] < VS_2019:
        return None
    if (cuda := toolkit(given.cuda)) and cuda.msvc[-1] < VS_2019:  # It would not get as far as Eigen.
        return None
    return Problem(
        True,
        f"With Visual Studio 2019 or newer, nvcc refuses the Eigen of TensorFlow {given.tensorflow}: "
        "TensorExecutor.h calls a host function from device code.",
    )


def _strong_inline(given: Combination) -> Problem | None:
    versions = _msc_versions(given)
    if not (given.msvc and versions) or versions[-1] >= REDUCED_OPTIMIZE_HUGE_FUNCTIONS:
        return None
    if not (given.strong_inline or (given.strong_inline is None and given.tensorflow)):
        return None
    hours = "10 to 23" if versions[-1] < VS_2019 else "4 to 5"
    return Problem(
        False,
        f"With Eigen's strong inlining on, {describe_msvc(given.msvc)} is very slow: TensorFlow 2.0 took "
        f"{hours} hours, and 1.6 with 16.4 and /d2ReducedOptimizeHugeFunctions.",
    )


# Advice mends refusals in this order: TensorFlow decides CUDA, and CUDA decides the compiler.
CHECKS = (
    Check("tensorflow-version", _tensorflow_version, ("tensorflow",)),
    Check("tensorflow-windows-cuda", _tensorflow_windows_cuda, ("tensorflow", "os", "cuda")),
    Check("tensorflow-python", _tensorflow_python, ("python", "tensorflow")),
    Check("tensorflow-bazel", _tensorflow_bazel, ("bazel",)),
    Check("tensorflow-cuda", _tensorflow_cuda, ("cuda", "tensorflow")),
    Check("tensorflow-cudnn", _tensorflow_cudnn, ("cudnn",)),
    Check("tensorflow-compiler", _tensorflow_compiler, ("msvc", "gcc")),
    Check("bazelversion", _bazelversion, ("bazel",)),
    Check("cuda-version", _cuda_version, ("cuda",)),
    Check("cuda-msvc", _cuda_msvc, ("msvc", "cuda")),
    Check("cuda-gcc", _cuda_gcc, ("gcc", "cuda")),
    Check("cuda-capability", _cuda_capability, ("cuda", "capabilities")),
    Check("eigen-nvcc", _eigen_nvcc, ("msvc", "tensorflow")),
    Check("strong-inline", _strong_inline, ("strong_inline", "msvc")),
)
