"""Versions as people write them, and ranges of them."""

import re
from dataclasses import dataclass
from functools import cache

from farm.errors import InputError

Version = tuple[int, ...]


@cache
def parse(text: str, what: str = "a program") -> Version:
    """The leading numbers: "2.16.0rc1" and "3.13t" count as 2.16.0 and 3.13."""
    match = re.fullmatch(r"v?(\d{1,9}(?:\.\d{1,9}){0,3})(?:[-+.]?[a-z*][\w.+-]*)?", text.strip(), re.ASCII)
    if not match:
        raise InputError(f"{text!r} is not a version of {what}.", "Write numbers with dots between them.")
    return tuple(map(int, match[1].split(".")))


def series(text: str) -> Version:
    """Major and minor. A lone "10" is 10.0, as in NVIDIA's and TensorFlow's tables."""
    return (*parse(text), 0)[:2]


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


@dataclass(frozen=True)
class Span:
    """Both ends count, and versions are compared only as far as both are written. () is an open end."""

    first: Version
    last: Version

    @classmethod
    def of(cls, first: str, last: str) -> "Span":
        return cls(parse(first) if first else (), parse(last) if last else ())

    def __contains__(self, version: Version) -> bool:
        return version >= self.first[: len(version)] and version[: len(self.last)] <= self.last

    def __str__(self) -> str:
        first, last = dotted(self.first), dotted(self.last)
        if first and last:
            return first if first == last else f"{first} to {last}"
        return f"{first} or newer" if first else f"{last} or older"


@cache
def capability(text: str) -> str:
    """ "8.6" for any of 8.6, 86, sm_86, compute_86 and 8.6+PTX."""
    match = re.fullmatch(r"(?:sm_|compute_)?([1-9]\d?)\.?(\d)[af]?(?:\+ptx)?", text.strip().lower(), re.ASCII)
    if not match:
        raise InputError(f"{text!r} is not a compute capability.", "Write one such as 8.6 or sm_86.")
    return f"{match[1]}.{match[2]}"


@cache
def pinned_bazel(bazelversion: str) -> Version | None:
    """What a .bazelversion asks for: (7,) for "7.x", and None for "latest" or a commit."""
    lines = (line.strip() for line in bazelversion.lstrip("\ufeff").splitlines())
    first = next((line for line in lines if line and not line.startswith("#")), "")
    match = re.match(r"(?:[\w-]+/)?(\d{1,3}(?:\.\d{1,4}){0,2})(?:$|rc|[-.\s])", first, re.ASCII)
    return parse(match[1]) if match else None
