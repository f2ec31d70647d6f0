"""The wheel tags that a cell's Python accepts."""

from collections.abc import Sequence

from packaging.tags import Tag, compatible_tags, cpython_tags

OLD_MANYLINUX = {5: "manylinux1", 12: "manylinux2010", 17: "manylinux2014"}
"""The names that these minor versions of glibc had before `manylinux_2_N`."""


def python_tag(python: str) -> str:
    return "cp" + python.replace(".", "")


def accepted_tags(python: str, platforms: Sequence[str]) -> list[Tag]:
    """The best first."""
    version = (3, int(python.removeprefix("3.").removesuffix("t")))
    abi = python_tag(python) + ("m" if version < (3, 8) else "")
    return [
        *cpython_tags(version, [abi], platforms),
        *compatible_tags(version, f"cp3{version[1]}", platforms),
    ]
