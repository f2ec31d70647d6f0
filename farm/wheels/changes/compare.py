"""The changes from one wheel to its successor."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from typing import Literal

from farm.platforms.tags import has_glibc
from farm.wheels.changes.contents import Contents
from farm.wheels.changes.names import Wheel
from farm.wheels.changes.requirements import differing, same_versions

Kind = Literal["compiled-module", "python-module", "library", "tag", "glibc", "requirements", "size"]
Level = Literal["short", "warning", "note"]
"""Users lose something; it may be intended; or it is only news."""

_JUMP, _LEAST_JUMP = 1.5, 64 << 10
_MOST_NAMED = 12


@dataclass(frozen=True)
class Change:
    kind: Kind
    level: Level
    text: str
    gone: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    """These two are whole, where the text may be cut short. What has changed is in both."""


def compare(old: Wheel, before: Contents, new: Wheel, after: Contents) -> list[Change]:
    """All but the Pythons and platforms that are served, which depend on the other wheels too."""
    # A Python module that is now compiled can still be imported.
    sources = (
        ours.sources - theirs.sources - theirs.compiled for ours, theirs in ((before, after), (after, before))
    )
    libraries = (
        {shown for name, shown in ours.libraries.items() if name not in theirs.libraries}
        for ours, theirs in ((before, after), (after, before))
    )
    return [
        *_members("compiled-module", "compiled modules", "short", before.compiled, after.compiled),
        *_glibc(old, before, new, after),
        *_members("python-module", "Python modules", "warning", *sources),
        *_members("library", "libraries", "warning", *libraries),
        *_requirements(before, after),
        *_size(before, after),
    ]


def listing(names: Iterable[str]) -> str:
    """Should it be cut short, what only an extra requires goes first."""
    names = sorted(names, key=lambda name: ("extra ==" in name, name))
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _members(kind: Kind, what: str, level: Level, old: Set[str], new: Set[str]) -> Iterator[Change]:
    if gone := tuple(sorted(old - new)):
        yield Change(kind, level, f"{what} gone: {listing(gone)}", gone=gone)
    if added := tuple(sorted(new - old)):
        yield Change(kind, "note", f"{what} added: {listing(added)}", added=added)


def _glibc(old: Wheel, before: Contents, new: Wheel, after: Contents) -> Iterator[Change]:
    if not any(map(has_glibc, old.platforms & new.platforms)):
        return
    if old.glibc and not new.glibc:
        tags = (tuple(sorted({tag.platform for tag in wheel.tags})) for wheel in (old, new))
        yield Change("tag", "short", f"the manylinux tag is gone, leaving {listing(new.platforms)}", *tags)
    # A wheel that was not repaired may claim any tag, or none.
    was = max(filter(None, [old.glibc, before.glibc]), default=None)
    now = max(filter(None, [new.glibc, after.glibc]), default=None)
    # With no tag to promise it, an older glibc is no news.
    if was and now and (now > was or (now < was and new.glibc)):
        first, second = "{}.{}".format(*was), "{}.{}".format(*now)
        level: Level = "short" if now > was else "note"
        yield Change("glibc", level, f"needs glibc {second}, where {first} was needed", (first,), (second,))


def _requirements(before: Contents, after: Contents) -> Iterator[Change]:
    if not same_versions(before.requires_python, after.requires_python):
        first, second = before.requires_python or "any", after.requires_python or "any"
        text = f"Requires-Python changed from {first} to {second}"
        yield Change("requirements", "warning", text, (first,), (second,))
    gone, added = list[str](), list[str]()
    for was, now in differing(before.requires, after.requires):
        if was and now:
            text = f"requirement changed from {listing(was)} to {listing(now)}"
            yield Change("requirements", "warning", text, tuple(was), tuple(now))
        else:
            gone, added = gone + was, added + now
    if gone:
        yield Change("requirements", "warning", f"requirements gone: {listing(gone)}", gone=tuple(gone))
    if added:
        yield Change("requirements", "warning", f"requirements added: {listing(added)}", added=tuple(added))


def _size(before: Contents, after: Contents) -> Iterator[Change]:
    sizes = {"size": (before.size, after.size), "unpacked size": (before.unpacked, after.unpacked)}
    for what, (was, now) in sizes.items():
        if abs(now - was) >= _LEAST_JUMP and max(was, now) >= _JUMP * min(was, now):
            text = f"{what} {'grew' if now > was else 'shrank'} from {was:,} to {now:,} bytes"
            yield Change("size", "warning", text, (str(was),), (str(now),))
            return
