"""What every kind of source is reduced to, and the rules that keep it inside its folder."""

import re
import stat
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from farm.errors import InputError
from farm.sources.history import History
from farm.spec.source import Sdist

# Git's numbers for the kinds of entry.
FILE = 0o100644
EXECUTABLE = 0o100755
LINK = 0o120000
FOLDER = 0o040000
SUBMODULE = 0o160000

# The times that a zip file, and so a wheel, can hold.
EARLIEST = 315532800
LATEST = 2**32 - 1

MOST_LINKS = 40


class Entry(NamedTuple):
    mode: int
    size: int
    content: str
    """A file's sha256, or a link's target."""


@dataclass(frozen=True)
class Tree:
    entries: Mapping[str, Entry]
    chunks: Callable[[str], Iterator[bytes]]
    """The bytes of a file. It fails if they are no longer the ones that were hashed."""
    time: int
    origin: dict[str, str | bool]
    label: str
    """What to call the project if its files do not say."""
    history: History | None = None
    sdist: Sdist | None = None


def file_mode(permissions: int) -> int:
    return EXECUTABLE if permissions & stat.S_IXUSR else FILE


def parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def is_rooted(path: str) -> bool:
    """Whether Linux or Windows would take the path as absolute."""
    return bool(re.match(r"[/\\]|[A-Za-z]:", path))


def follow(entries: Mapping[str, Entry], path: str) -> str | None:
    """Where the path ends once its links are followed. None if it leaves the tree, or never ends."""
    reached: list[str] = []
    ahead = path.split("/")[::-1]
    links = 0
    while ahead:
        part = ahead.pop()
        if part == "..":
            if not reached:
                return None
            reached.pop()
        elif part not in ("", "."):
            entry = entries.get("/".join([*reached, part]))
            if entry is None or entry.mode != LINK:
                reached.append(part)
                continue
            links += 1
            if links > MOST_LINKS or is_rooted(entry.content):
                return None
            ahead += entry.content.split("/")[::-1]
    return "/".join(reached)


def check_contained(entries: Mapping[str, Entry], where: str) -> None:
    """Refuse a tree that would reach outside the folder it is unpacked in, on Linux or on Windows."""
    repair = "Remove it from the source."
    for path, entry in entries.items():
        if is_rooted(path) or "\0" in path or not {"", ".", ".."}.isdisjoint(re.split(r"[/\\]", path)):
            raise InputError(f"{where}: The name {path!r} leads outside the source.", repair)
        if entry.mode != LINK:
            continue
        # With a backslash in it, a link leads to one place on Linux and to another on Windows.
        if not entry.content or re.search(r"[\0\\]", path + entry.content) or follow(entries, path) is None:
            raise InputError(
                f"{where}: The link {path!r} -> {entry.content!r} does not end inside the source.",
                "Remove it or make it a relative link within the source. If it points into a larger "
                "project, make that the source and set source.subdirectory.",
            )
    for folder in sorted({folder for path in entries for folder in parents(path)}):
        if folder in entries and entries[folder].mode != FOLDER:
            raise InputError(f"{where}: {folder!r} is a link or a file, yet has files under it.", repair)
