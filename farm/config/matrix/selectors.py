"""Globs for cell ids, with braces, separated by spaces."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from farm.errors import InputError, did_you_mean
from farm.text import shortened

MOST_GLOBS = 10_000
MOST_CHARACTERS = 500_000
LONGEST_WORD = 4096
MOST_BRACES = 64


class _HasId(Protocol):
    @property
    def id(self) -> str: ...


Named = TypeVar("Named", bound=_HasId)


class Selectors:
    """Makes tests for cell ids. The limits hold for all that one of these makes."""

    def __init__(self) -> None:
        self._globs = self._characters = 0

    @property
    def is_spent(self) -> bool:
        return self._globs > MOST_GLOBS or self._characters > MOST_CHARACTERS

    def test(self, texts: Iterable[str]) -> Callable[[str], object]:
        """Raises ValueError past a limit."""
        ids, patterns = set[str](), set[str]()
        for word in (word for text in texts for word in text.split()):
            for glob in _expand(word):
                self._globs += 1
                self._characters += len(glob)
                if self.is_spent:
                    raise _too_many(word)
                (patterns if re.search(r"[*?[]", glob) else ids).add(glob)
        matches = re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)").match
        return lambda cell_id: cell_id in ids or matches(cell_id)


def selector(texts: Iterable[str]) -> Callable[[str], object]:
    """A test for cell ids. Raises ValueError for braces that expand without measure."""
    return Selectors().test(texts)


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
    raise InputError(f"--only {shortened(' '.join(only), 200)!r} matches no cell.", advice)


def _too_many(word: str) -> ValueError:
    return ValueError(
        f"With {shortened(word, 60)!r}, the selectors expand to more than {MOST_GLOBS:,} globs "
        f"or {MOST_CHARACTERS:,} characters. Use * instead."
    )


def _expand(word: str) -> Iterator[str]:
    if len(word) > LONGEST_WORD or word.count("{") > MOST_BRACES or word.count("[") > MOST_BRACES:
        raise ValueError(
            f"{shortened(word, 60)!r} has more than {LONGEST_WORD:,} characters, or more than "
            f"{MOST_BRACES} braces or brackets. Split it with spaces, or use * instead."
        )
    if "{" not in word:
        yield word
        return
    import bracex

    try:
        yield from bracex.iexpand(word, limit=MOST_GLOBS)
    except (bracex.ExpansionLimitException, OverflowError):
        raise _too_many(word) from None
