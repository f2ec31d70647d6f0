"""Which files of a folder are source: by git's rules in a checkout, and otherwise all but the litter."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from farm.files import REPORT_MARK
from farm.progress import Progress
from farm.sources.git import records
from farm.sources.trees import SUBMODULE, parents

_LITTER = {".git", ".hg", ".svn", ".DS_Store", ".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__"}
_REPORTS = {".htm", ".html", ".md", ".xml"}
_REPORT_START = re.compile(rb"(<!doctype html>\n|<\?xml .*\n)?" + re.escape(REPORT_MARK.encode()))


@dataclass(frozen=True)
class Listing:
    modes: dict[str, int | None] = field(default_factory=dict)
    """Each file, with the mode that git gives it. That one holds even where the file system has none."""
    changed: dict[str, int] = field(default_factory=dict)
    """As in `History`."""
    untracked: list[str] = field(default_factory=list)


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


def list_folder(root: Path, exclude: Collection[str]) -> Listing:
    def walk(prefix: str) -> Iterator[str]:
        for path in (root / prefix).iterdir():
            name = prefix + path.name
            if name in exclude or _is_litter(path):
                continue
            if path.is_dir() and not path.is_symlink():
                yield from walk(f"{name}/")
            else:
                yield name

    return Listing(dict.fromkeys(walk("")))


def list_checkout(root: Path, prefix: str, exclude: Collection[str], progress: Progress) -> Listing:
    """`prefix` is the way from the top of the checkout to `root`, ending in a slash unless it is empty."""
    wanted = ["--", ".", *(f":(exclude,literal){path}" for path in exclude)]
    listing = Listing()
    for record in records(root, "ls-files", "-z", "--stage", *wanted):
        facts, _, path = record.partition("\t")
        listing.modes[path] = int(facts.split()[0], 8)

    options = ["--porcelain=v2", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=dirty"]
    others = []
    for record in records(root, "status", *options, *wanted):
        if record[0] == "?":
            others.append(record[2:].removeprefix(prefix))
        elif record[0] in "1u":
            fields = record.split(" ", 8 if record[0] == "1" else 10)
            path, mode = fields[-1].removeprefix(prefix), int(fields[5 if record[0] == "1" else 6], 8)
            listing.changed[path] = listing.modes[path] = mode
            if not mode:
                del listing.modes[path]

    places = {place for path in others for place in (path.rstrip("/"), *parents(path))}
    litter = {place for place in places if _is_litter(root / place)}
    for other in others:
        path = other.rstrip("/")
        if litter.isdisjoint((path, *parents(path))):
            # Git lists a repository within the checkout as one folder.
            listing.modes[path] = SUBMODULE if other.endswith("/") else None
            listing.untracked.append(path)

    for path in [path for path, mode in listing.modes.items() if mode == SUBMODULE]:
        del listing.modes[path]
        _add_submodule(listing, root, path, exclude, progress)
    return listing


def _add_submodule(
    listing: Listing, root: Path, path: str, exclude: Collection[str], progress: Progress
) -> None:
    within = [name.removeprefix(f"{path}/") for name in exclude if name.startswith(f"{path}/")]
    if (root / path / ".git").exists():
        inner = list_checkout(root / path, "", within, progress)
    else:
        inner = list_folder(root / path, within) if (root / path).is_dir() else Listing()
        if not inner.modes:
            progress.warn(
                f"The submodule {path} is not checked out, so builds will not have it. "
                "Run `git submodule update --init --recursive`."
            )
    listing.modes.update({f"{path}/{name}": mode for name, mode in inner.modes.items()})
    if inner.changed and path not in listing.untracked:
        listing.changed[path] = SUBMODULE
    listing.untracked.extend(f"{path}/{name}" for name in inner.untracked)
