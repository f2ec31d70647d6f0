"""The Pythons that a cell can be for."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from packaging.tags import Tag


class Kind(NamedTuple):
    """A row of the table. In its texts, `{}` stands for the minor version."""

    name: str
    """As a matrix file has it."""
    tag: str
    """The start of a cell's id."""
    python_tag: str
    first: int
    """The minor version with which it began, or from which the farm builds for it."""


CPYTHON = Kind("3.{}", "cp3{}", "cp3{}", 6)
FREE_THREADED = Kind("3.{}t", "cp3{}t", "cp3{}", 13)
KINDS = (CPYTHON, FREE_THREADED)


class Interpreter(NamedTuple):
    """These sort from the oldest to the newest."""

    minor: int
    kind: Kind = CPYTHON

    def __str__(self) -> str:
        return self.kind.name.format(self.minor)

    @property
    def version(self) -> str:
        return f"3.{self.minor}"

    @property
    def tag(self) -> str:
        return self.kind.tag.format(self.minor)

    @property
    def python_tag(self) -> str:
        return self.kind.python_tag.format(self.minor)

    def accepted_tags(self, platforms: Sequence[str]) -> list["Tag"]:
        """The tags of the wheels that it installs, the best first."""
        from packaging.tags import compatible_tags, cpython_tags

        version, abi = (3, self.minor), self.tag + ("m" if self.minor < 8 else "")
        return [
            *cpython_tags(version, [abi], platforms),
            *compatible_tags(version, self.python_tag, platforms),
        ]


INTERPRETERS = {
    str(each): each
    for kind in KINDS
    for minor in range(CPYTHON.first, 100)
    for each in [Interpreter(minor, kind)]
}
"""By the name in a matrix file. Whether one exists yet is for the image to say."""


@cache
def ranks_of(python: Interpreter) -> dict[tuple[str, str], int]:
    """For each pair of Python tag and ABI tag that it installs, how well it likes it. 0 is best."""
    pairs = dict.fromkeys((tag.interpreter, tag.abi) for tag in python.accepted_tags(["x"]))
    return {pair: rank for rank, pair in enumerate(pairs)}
