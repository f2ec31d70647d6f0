"""What every kind of source is reduced to, and the rules that keep it inside its folder."""

import re
import stat
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from farm.config.matrix.source import Sdist
from farm.errors import InputError
from farm.inputs.source.git.command import History
from farm.text import shortened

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
# No system takes longer names, and Python's own tools for folders recurse.
LONGEST_PATH = 4096
MOST_LEVELS = 256

Origin = dict[str, str | bool]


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
    origin: Origin
    label: str
    """What to call the project if its files do not say."""
    history: History | None = None
    sdist: Sdist | None = None


def file_mode(permissions: int) -> int:
    return EXECUTABLE if permissions & stat.S_IXUSR else FILE


def parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def new_parents(path: str, known: Container[str]) -> list[str]:
    """The parents of a known folder are taken to be known too."""
    return list(takewhile(lambda folder: folder not in known, parents(path)))


def is_rooted(path: str) -> bool:
    """A drive, as in `C:x`, is an ordinary name on Linux. Planning refuses it for a Windows cell."""
    return path.startswith(("/", "\\"))


def check_length(path: str, where: str) -> None:
    """For a name, or a link's target."""
    if path.count("/") >= MOST_LEVELS:
        problem = f"is nested more than {MOST_LEVELS} levels deep"
    elif len(path) > LONGEST_PATH:
        problem = f"is longer than {LONGEST_PATH:,} characters"
    else:
        return
    raise InputError(f"{where}: The path {shortened(path, 100)!r} {problem}.", "Remove it from the source.")


def follow(entries: Mapping[str, Entry], path: str) -> str | None:
    """Where the path ends once its links are followed. None if it leaves the tree, or never ends."""
    reached = [""]  # Each folder on the way, with its closing slash.
    ahead = path.split("/")[::-1]
    links = 0
    while ahead:
        part = ahead.pop()
        if part == "..":
            if len(reached) == 1:
                return None
            reached.pop()
        elif part not in ("", "."):
            entry = entries.get(reached[-1] + part)
            if entry is None or entry.mode != LINK:
                reached.append(f"{reached[-1]}{part}/")
                continue
            links += 1
            if links > MOST_LINKS or is_rooted(entry.content):
                return None
            ahead += entry.content.split("/")[::-1]
    return reached[-1][:-1]


def check_contained(entries: Mapping[str, Entry], where: str) -> None:
    """Refuse a tree that would reach outside the folder it is unpacked in, but for Windows's drives."""
    repair = "Remove it from the source."
    for path, entry in entries.items():
        check_length(path, where)
        if "\0" in path or not {"", ".", ".."}.isdisjoint(path.split("/")):
            raise InputError(f"{where}: The name {path!r} leads outside the source.", repair)
        if is_rooted(path) or ".." in re.split(r"[/\\]", path):
            raise InputError(f"{where}: Windows takes the backslash in {path!r} for a way out.", repair)
        if entry.mode != LINK:
            continue
        check_length(entry.content, where)
        # With a backslash in it, a link leads to one place on Linux and to another on Windows.
        if not entry.content or re.search(r"[\0\\]", path + entry.content) or follow(entries, path) is None:
            raise InputError(
                f"{where}: The link {path!r} -> {entry.content!r} does not end inside the source.",
                "Remove it or make it a relative link within the source. If it points into a larger "
                "project, make that the source and set source.subdirectory.",
            )
    folders: set[str] = set()
    for path in entries:
        folders.update(new_parents(path, folders))
    for folder in sorted(folders):
        if folder in entries and entries[folder].mode != FOLDER:
            raise InputError(f"{where}: {folder!r} is a link or a file, yet has files under it.", repair)
