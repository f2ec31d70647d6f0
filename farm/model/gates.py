"""The `[gates]` table."""

from contextlib import suppress
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

from farm.model.fields import Size, Table, matching, one_or_many

LATEST = "latest"

# A stored plan is read back by the same rules as a matrix file. Twenty decimals lose no byte.
_Size = Annotated[Size, PlainSerializer(lambda size: f"{size / 2**20:.20f}M", return_type=str)]
_Level = Annotated[str, matching(r"2_[0-9]{1,2}", 'Give a glibc version such as "2_28".')]
_Architectures = one_or_many(
    Annotated[
        str,
        matching(r"(sm|compute)_[1-9][0-9]{1,2}", 'Write "sm_90" for machine code, or "compute_90" for PTX.'),
    ]
)
_Modules = one_or_many(
    Annotated[
        str,
        matching(
            r"(?!.*\.(so|pyd)$)\w+(\.\w+)*", 'Give the name that imports the module, such as "yaml._yaml".'
        ),
    ]
)


def _release(value: object) -> str | None:
    """Spelt one way, so that equal requests are equal text."""
    if value is None or value is False:
        return None
    if value == LATEST:
        return LATEST
    from packaging.utils import canonicalize_name
    from packaging.version import Version

    name, _, version = str(value).partition("==")
    with suppress(ValueError):
        return f"{canonicalize_name(name.strip(), validate=True)}=={Version(version)}"
    raise ValueError(f'{value!r} does not name one release. Write it as "brotli==1.1.0", or "{LATEST}".')


_Release = Annotated[
    str | None, BeforeValidator(_release), WithJsonSchema({"anyOf": [{"type": "string"}, {"const": False}]})
]


class Gates(Table):
    """What a cell's wheels must be like for the cell to pass."""

    max_size: _Size | None = None
    """The most that one wheel may weigh."""
    manylinux: _Level | None = None
    """The oldest glibc on which Linux wheels must work, such as `2_28`."""
    cuda_architectures: _Architectures = []  # type: ignore[valid-type]
    """What the binaries of a CUDA cell must hold: `sm_90` for machine code, `compute_90` for PTX."""
    modules: _Modules = []  # type: ignore[valid-type]
    """Compiled modules that the wheels must hold, such as `yaml._yaml`."""
    like: _Release = None
    """A release on the package index that the wheels must not fall short of: `name==version` or `latest`."""
    reproducible: bool = False
    """Whether a second build must give the same bytes."""
