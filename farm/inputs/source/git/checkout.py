"""Which files of a folder are source, by git's rules in a checkout, and how they differ from its commit."""

import os
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from farm import progress
from farm.errors import InputError
from farm.files import REPORT_MARK, sha256_of_chunks
from farm.inputs.source.git.command import (
    blob_id,
    encode,
    find_commit,
    git,
    list_tree,
    output_of,
    records,
    submodules,
)
from farm.inputs.source.trees import EXECUTABLE, FILE, LINK, MOST_LEVELS, SUBMODULE, Entry, parents
from farm.platforms import here

_LITTER = {".git", ".hg", ".svn", ".DS_Store", ".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__"}
_REPORTS = {".htm", ".html", ".md", ".xml"}
_REPORT_START = re.compile(rb"(<!doctype html>\n|<\?xml .*\n)?" + re.escape(REPORT_MARK.encode()))
# Both are caches of what has changed, and may be out of date.
_LOOK_AFRESH = ("-c", "core.fsmonitor=", "-c", "core.untrackedCache=false")
# Windows allows a command line of 32,000 characters.
_PATHS_AT_ONCE = 100


@dataclass(frozen=True)
class Checkout:
    """A repository that has files in the source."""

    root: Path
    place: str
    """The way from the source's root to `root`, ending in a slash unless it is empty."""
    commit: str
    committed: dict[str, tuple[int, str]]
    """The mode and object id of each of the commit's files and links that belongs in the source."""
    submodule: str | None = None
    """The outermost submodule that it is, or is in."""


@dataclass(frozen=True)
class Listing:
    modes: dict[str, int | None] = field(default_factory=dict)
    """Each file, with the mode that git gives it where git does not trust the file system's."""
    changed: dict[str, int] = field(default_factory=dict)
    """As in `History`."""
    untracked: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    """The submodules that are not checked out, though a recursive clone would have them."""
    checkouts: list[Checkout] = field(default_factory=list)
    """Those that have a commit, with which the files have yet to be compared."""
    commit: str | None = None


def _is_litter(path: Path) -> bool:
    if path.name in _LITTER or os.path.isfile(path / "pyvenv.cfg"):  # noqa: PTH113 - never raises
        return True
    if path.suffix in _REPORTS and _is_our_report(path):
        return True
    # Bazel's shortcuts to its outputs are links, or on Windows junctions.
    return path.name.startswith("bazel-") and (
        path.is_symlink() or path.resolve() != path.parent.resolve() / path.name
    )


def _is_our_report(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return bool(_REPORT_START.match(stream.read(100)))
    return False


def _check_depth(root: Path, path: str) -> None:
    if path.count("/") >= MOST_LEVELS:
        raise InputError(
            f"source.path: {root / path.partition('/')[0]} is nested over {MOST_LEVELS} levels deep.",
            "Move it out of the source.",
        )


def list_folder(root: Path, exclude: Collection[str]) -> Listing:
    listing, pending = Listing(), [""]
    while pending:
        prefix = pending.pop()
        for path in (root / prefix).iterdir():
            name = prefix + path.name
            if name in exclude or _is_litter(path):
                continue
            _check_depth(root, name)
            if path.is_dir() and not path.is_symlink():
                pending.append(f"{name}/")
            else:
                listing.modes[name] = None
    return listing


def list_checkout(root: Path, prefix: str, exclude: Collection[str]) -> Listing:
    """`prefix` is the way from the top of the checkout to `root`, ending in a slash unless it is empty."""
    wanted = ["--", ".", *(f":(exclude,literal){path}" for path in exclude)]
    listing = Listing(commit=find_commit(root, "HEAD"))
    for record in records(root, *_LOOK_AFRESH, "ls-files", "-z", "--stage", *wanted):
        facts, _, path = record.partition("\t")
        listing.modes[path] = int(facts.split()[0], 8)

    options = ["--porcelain=v2", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=dirty"]
    others = []
    for record in records(root, *_LOOK_AFRESH, "status", *options, *wanted):
        if record[0] == "?":
            others.append(record[2:].removeprefix(prefix))
        elif record[0] in "1u":
            fields = record.split(" ", 8 if record[0] == "1" else 10)
            path, mode = fields[-1].removeprefix(prefix), int(fields[5 if record[0] == "1" else 6], 8)
            listing.changed[path] = listing.modes[path] = mode
            if not mode:
                del listing.modes[path]

    for path in (*listing.modes, *others):
        _check_depth(root, path)
    _take_modes_from_disk(root, listing.modes)
    places = {place for path in others for place in (path.rstrip("/"), *parents(path))}
    litter = {place for place in places if _is_litter(root / place)}
    for other in others:
        path = other.rstrip("/")
        if litter.isdisjoint((path, *parents(path))):
            # Git lists a repository within the checkout as one folder.
            listing.modes[path] = SUBMODULE if other.endswith("/") else None
            listing.untracked.append(path)

    committed = list_tree(root, listing.commit) if listing.commit else {}
    left_out = tuple(f"{path}/" for path in exclude)
    committed = {path: facts for path, facts in committed.items() if not f"{path}/".startswith(left_out)}
    for path in listing.modes.keys() - committed.keys() - set(listing.untracked):
        listing.changed.setdefault(path, listing.modes[path] or FILE)

    for path in [path for path, mode in listing.modes.items() if mode == SUBMODULE]:
        del listing.modes[path]
        _, pinned = committed.pop(path, (0, None))
        _add_submodule(listing, root, path, pinned, exclude)
    if listing.commit:
        listing.checkouts.append(Checkout(root, "", listing.commit, committed))
    return listing


def _take_modes_from_disk(root: Path, modes: dict[str, int | None]) -> None:
    """Where the file system keeps modes and links, the index's are not needed, and may be out of date."""

    def is_on(setting: str) -> bool:
        return git(root, "config", "--type=bool", "--default=true", "--get", setting).strip() == "true"

    has_modes, has_links = is_on("core.fileMode") and here.SYSTEM.has_modes, is_on("core.symlinks")
    for path, mode in modes.items():
        if mode == LINK and has_links:
            modes[path] = None if has_modes else FILE
        elif mode in (FILE, EXECUTABLE) and has_modes:
            modes[path] = None


def submodules_with(root: Path, setting: str, value: str | None = None) -> dict[Path, str]:
    """The folder and name of each submodule to which `.gitmodules` gives that setting, or that value."""
    file = Path(git(root, "rev-parse", "--show-toplevel").removesuffix("\n"), ".gitmodules")
    modules = submodules(root, "--file", str(file)) if file.is_file() else {}
    having = {name: each for name, each in modules.items() if each.get(setting)}
    return {
        file.parent / each["path"]: name for name, each in having.items() if value in (None, each[setting])
    }


def _add_submodule(
    listing: Listing, root: Path, path: str, pinned: str | None, exclude: Collection[str]
) -> None:
    within = [name.removeprefix(f"{path}/") for name in exclude if name.startswith(f"{path}/")]
    if (root / path / ".git").exists():
        inner = list_checkout(root / path, "", within)
    else:
        inner = list_folder(root / path, within) if (root / path).is_dir() else Listing()
        if not inner.modes:
            progress.warn(
                f"The submodule {path} is not checked out, so builds will not have it. "
                "Run `git submodule update --init --recursive`."
            )
            if root / path in submodules_with(root, "url").keys() - submodules_with(root, "update", "none"):
                listing.absent.append(path)
    listing.modes.update({f"{path}/{name}": mode for name, mode in inner.modes.items()})
    if path not in listing.untracked:
        if inner.changed or ((inner.commit or inner.modes) and inner.commit != pinned):
            listing.changed[path] = SUBMODULE
        listing.checkouts.extend(
            replace(each, place=f"{path}/{each.place}", submodule=path) for each in inner.checkouts
        )
    listing.absent.extend(f"{path}/{name}" for name in inner.absent)
    listing.untracked.extend(f"{path}/{name}" for name in inner.untracked)


def differing(
    checkout: Checkout,
    entries: Mapping[str, Entry],
    chunks: Callable[[str], Iterator[bytes]],
    known: Mapping[str, str],
    matched: dict[str, str],
) -> list[str]:
    """The checkout's paths that are not as in its commit. `entries` are those of the whole source.

    `git status` answers from the index, and can be told in many ways to overlook a file. So the files are
    compared with the commit itself here, and git is asked only about conversions such as line ends.

    `known` leads from a path to a sha256 and an object id that are known to match. Those of this time are
    added to `matched`.
    """
    different, converted = [], {}
    for path, (mode, object_id) in checkout.committed.items():
        name = checkout.place + path
        entry = entries.get(name)
        if entry is None or entry.mode != mode:
            different.append(path)
        elif mode == LINK:
            target = encode(entry.content)
            if blob_id(len(target), [target], like=object_id) != object_id:
                different.append(path)
        else:
            pair = f"{entry.content} {object_id}"
            if known.get(name) == pair or blob_id(entry.size, chunks(name), like=object_id) == object_id:
                matched[name] = pair
            else:
                converted[path] = pair

    paths = list(converted)
    for start in range(0, len(paths), _PATHS_AT_ONCE):
        some = paths[start : start + _PATHS_AT_ONCE]
        unedited = _unedited(checkout, some, entries)
        different += [path for path in some if path not in unedited]
        for path in unedited:
            # This fails if what git has just read is no longer the file that was hashed.
            deque(chunks(checkout.place + path), maxlen=0)
            matched[checkout.place + path] = converted[path]
    return different


def _unedited(checkout: Checkout, paths: list[str], entries: Mapping[str, Entry]) -> set[str]:
    """Those files that differ from the commit only by what git does in checking them out."""
    object_ids = git(checkout.root, "hash-object", "--", *paths).split()
    same = {path for path, id in zip(paths, object_ids, strict=True) if id == checkout.committed[path][1]}
    answers = records(checkout.root, "check-attr", "-z", "filter", "ident", "--", *same) if same else []
    for path, value in zip(answers[::3], answers[2::3], strict=True):
        # A filter may drop an edit on the way in. That of Git LFS cannot, as it gives the file's digest.
        if value not in ("unspecified", "unset", "lfs"):
            fresh = output_of(checkout.root, "cat-file", "--filters", f"{checkout.commit}:./{path}")
            if sha256_of_chunks(fresh) != entries[checkout.place + path].content:
                same.discard(path)
    return same
