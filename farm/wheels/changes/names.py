"""What a wheel's name tells: its project, and the Pythons and platforms that it serves."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from farm.model.interpreter import CPYTHON, FREE_THREADED, KINDS, Interpreter, ranks_of
from farm.platforms.linux import promised_glibc
from farm.platforms.tags import platforms_of

ANY = "any"
AnyPython = Interpreter | str
"""Any other than CPython 3, such as PyPy, goes by its tag."""


@dataclass(frozen=True)
class Wheel:
    name: str
    project: str
    version: Version
    tags: frozenset[Tag]
    variant: tuple[str, ...]
    """The accelerator and further axes of its cell, or else the parts of its local version."""
    origin: str
    """What finds its bytes: a path, a key in the store or a sha256."""

    @classmethod
    def named(cls, name: str, origin: str, cell: str = "") -> "Wheel":
        """Raises ValueError if that is not a wheel's name."""
        project, version, _, tags = parse_wheel_filename(name)
        local = version.local.split(".") if version.local else []
        return cls(name, project, version, tags, variant_of(cell) or tuple(local), origin)

    @cached_property
    def platforms(self) -> frozenset[str]:
        """Without the system's version, as a matrix file has them."""
        return frozenset(name for tag in self.tags for name in platforms_of(tag.platform))

    @cached_property
    def glibc(self) -> tuple[int, int] | None:
        """The oldest that a manylinux tag promises."""
        return promised_glibc(" ".join(tag.platform for tag in self.tags))

    @cached_property
    def interpreters(self) -> frozenset[AnyPython]:
        """Those that its tags name. An abi3 or pure wheel serves later ones too."""
        return frozenset(filter(None, map(_interpreter, self.tags)))

    @property
    def is_pure(self) -> bool:
        return ANY in self.platforms

    @property
    def is_open_ended(self) -> bool:
        return any(tag.abi.startswith("abi3") or tag.interpreter.startswith("py3") for tag in self.tags)

    def runs_on(self, platform: str) -> bool:
        return self.is_pure or platform in self.platforms

    def rank(self, python: AnyPython) -> int | None:
        """How well that Python likes the wheel, 0 being best. None if it would not install it."""
        if isinstance(python, str):
            generic = "py2" if python.startswith(("cp2", "pp2")) else "py3"
            is_generic = any(tag.interpreter == generic for tag in self.tags)
            return 0 if python in self.interpreters else 1 if is_generic else None
        ranks = (ranks_of(python).get((tag.interpreter, tag.abi)) for tag in self.tags)
        return min((rank for rank in ranks if rank is not None), default=None)

    def serves(self, python: AnyPython) -> bool:
        return self.rank(python) is not None


def variant_of(cell: str) -> tuple[str, ...]:
    """Between the Python and the platform, a cell's id has the accelerator and any further axes."""
    return tuple(cell.split("-")[1:-1])


def pythons_for(wheels: Iterable[Wheel], *further: Interpreter) -> list[Interpreter]:
    """Every Python that can tell these wheels apart. The last of each kind stands for all later ones."""
    named = [each.minor for wheel in wheels for each in wheel.interpreters if isinstance(each, Interpreter)]
    named += [python.minor for python in further]
    end = max([*named, *(kind.first for kind in KINDS)]) + 2
    firsts = {kind: kind.first for kind in KINDS} | {CPYTHON: min([*named, CPYTHON.first])}
    return [Interpreter(minor, kind) for kind, first in firsts.items() for minor in range(first, end)]


def in_words(pythons: Iterable[AnyPython], known: list[Interpreter]) -> str:
    """Such as `3.8 to 3.10, 3.12 and later`. `known` is from `pythons_for`."""
    chosen, spans = set(pythons), []
    for (is_chosen, _), group in groupby(known, lambda python: (python in chosen, python.kind)):
        first, *rest = group
        last = rest[-1] if rest else first
        if is_chosen and last.minor == known[-1].minor:
            spans.append(f"{first} and later")
        elif is_chosen:
            spans.append(f"{first} to {last}" if rest else str(first))
    return ", ".join([*spans, *sorted(each for each in chosen if isinstance(each, str))])


def _interpreter(tag: Tag) -> AnyPython | None:
    if match := re.fullmatch(r"(?:cp|py)3(\d\d?)", tag.interpreter):
        return Interpreter(int(match[1]), FREE_THREADED if tag.abi.endswith("t") else CPYTHON)
    return None if tag.interpreter.startswith("py") else tag.interpreter
