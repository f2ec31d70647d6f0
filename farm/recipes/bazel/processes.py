"""Bazel's closing count, as in `12 processes: 7 remote cache hit, 3 internal, 2 linux-sandbox.`"""

import re
from collections.abc import Mapping

_PART = re.compile(r"(\d[\d,]{0,12}) ([a-z][a-z -]*)")


def by_runner(parts: str) -> dict[str, int]:
    """From the text after the colon."""
    return {name.strip(): int(count.replace(",", "")) for count, name in _PART.findall(parts)}


def cache_hits(runners: Mapping[str, int]) -> int:
    """An `action cache hit` is only Bazel's own memory of its last command."""
    return runners.get("remote cache hit", 0) + runners.get("disk cache hit", 0)


def executed(runners: Mapping[str, int]) -> int:
    """Internal actions are neither run nor cached."""
    return sum(count for name, count in runners.items() if name != "internal" and "cache hit" not in name)
