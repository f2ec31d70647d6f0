"""The `[build.tensorflow]` table."""

from typing import Annotated, Literal

from farm.model.fields import (
    STRINGS,
    Listed,
    Name,
    Size,
    Table,
    matching,
    no_number,
)

_QUOTED = no_number('Put it in quotes, as in "8.6".')


_Capability = Annotated[
    str,
    matching(r"[1-9]\d?\.\d|(sm|compute)_[1-9]\d\d?a?", 'Write one such as "8.6", "sm_86" or "compute_86".'),
    _QUOTED,
]
_Config = Annotated[str, matching(r"\w[\w.+-]*", 'Give only the name that follows --config=, as in "mkl".')]


class TensorFlow(Table):
    """The settings of the `tensorflow` recipe."""

    capabilities: Annotated[list[_Capability], Listed, STRINGS] = []
    """CUDA compute capabilities. By default those of 6.0, 7.0, 7.5, 8.0 and 9.0 that the toolkit has."""
    instruction_set: Literal["portable", "avx", "avx2", "native"] = "portable"
    """`portable` uses no AVX. `avx2` includes FMA. `native` needs the shared cache to be off."""
    strong_inline: bool | None = None
    """Eigen's strong inlining on Windows. By default it is on from Visual Studio 16.4."""
    configs: Annotated[list[_Config], Listed, STRINGS] = []
    """Configs of the source's `.bazelrc`, such as `mkl`, `monolithic` or `dbg`."""
    clang: bool = False
    """Whether to compile with the image's Clang instead of GCC or MSVC."""
    name: Name = "tensorflow"
    """The name of the distribution, such as `tensorflow_cpu`."""
    memory_per_job: Size = 2 << 30
    """Bazel runs no more jobs at once than have this much memory each."""
