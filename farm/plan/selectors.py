"""Globs for cell ids, with braces, separated by spaces."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from farm.errors import InputError, did_you_mean


class _HasId(Protocol):
    @property
    def id(self) -> str: ...


Named = TypeVar("Named", bound=_HasId)


def selector(texts: Iterable[str]) -> Callable[[str], object]:
    """A test for cell ids. Raises ValueError for braces that expand without measure."""
    globs = [glob for text in texts for word in text.split() for glob in _expand(word)]
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match


def select(cells: list[Named], only: Sequence[str]) -> list[Named]:
    if not only:
        return cells
    try:
        matches = selector(only)
    except ValueError as error:
        raise InputError(f"--only: {error}") from None
    if chosen := [cell for cell in cells if matches(cell.id)]:
        return chosen
    advice = did_you_mean(only[0], (cell.id for cell in cells))
    raise InputError(f"--only {' '.join(only)!r} matches no cell.", advice)


def _expand(word: str) -> list[str]:
    if "{" not in word:
        return [word]
    import bracex

    try:
        return bracex.expand(word, limit=10_000)
    except (bracex.ExpansionLimitException, RecursionError):
        raise ValueError(f"{word[:60]!r} expands to more than 10,000 globs. Use * instead.") from None
