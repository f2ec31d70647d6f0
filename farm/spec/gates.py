"""The `[gates]` table."""

from typing import Annotated

from pydantic import PlainSerializer

from farm.spec.fields import Size, Table, matching, one_or_many

# A stored plan is read back by the same rules as a matrix file. Twenty decimals lose no byte.
_Size = Annotated[Size, PlainSerializer(lambda size: f"{size / 2**20:.20f}M", return_type=str)]
_Level = Annotated[str, matching(r"2_[0-9]{1,2}", 'Give a glibc version such as "2_28".')]
_Architectures = one_or_many(
    Annotated[
        str,
        matching(r"(sm|compute)_[1-9][0-9]{1,2}", 'Write "sm_90" for machine code, or "compute_90" for PTX.'),
    ]
)


class Gates(Table):
    """What a cell's wheels must be like for the cell to pass."""

    max_size: _Size | None = None
    """The most that one wheel may weigh."""
    manylinux: _Level | None = None
    """The oldest glibc on which Linux wheels must work, such as `2_28`."""
    cuda_architectures: _Architectures = []  # type: ignore[valid-type]
    """What the binaries of a CUDA cell must hold: `sm_90` for machine code, `compute_90` for PTX."""
    reproducible: bool = False
    """Whether a second build must give the same bytes."""
