"""Globs for cell ids, with braces, separated by spaces."""

import fnmatch
import re
from collections.abc import Callable, Iterable


def selector(texts: Iterable[str]) -> Callable[[str], object]:
    """A test for cell ids. Raises ValueError for braces that expand without measure."""
    globs = [glob for text in texts for word in text.split() for glob in _expand(word)]
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match


def _expand(word: str) -> list[str]:
    if "{" not in word:
        return [word]
    import bracex

    try:
        return bracex.expand(word, limit=10_000)
    except (bracex.ExpansionLimitException, RecursionError):
        raise ValueError(f"{word[:60]!r} expands to more than 10,000 globs. Use * instead.") from None
