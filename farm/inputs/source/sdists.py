"""A source that is a source distribution on the package index."""

import re
from pathlib import Path

from packaging.version import InvalidVersion, Version

from farm import progress
from farm.config.matrix.source import Sdist
from farm.errors import InputError, did_you_mean
from farm.inputs.package_index import IndexFile, PackageIndex
from farm.inputs.source.archives import downloaded
from farm.inputs.source.trees import Tree


def from_index(request: str, pinned: Sdist | None, index: PackageIndex, cache: Path) -> Tree:
    name, _, version = request.partition("==")
    url = None
    if pinned and _is_release(pinned.file, name, version):
        sdist = pinned
    else:
        sdist, url = _choose(name, version, index)
    spool = downloaded(lambda: url or _locate(name, sdist, index), sdist.sha256, "source.pypi", cache)
    origin: dict[str, str | bool] = {
        "kind": "pypi",
        "pypi": request,
        "file": sdist.file,
        "sha256": sdist.sha256,
    }
    return Tree(spool.entries, spool.chunks, spool.time, origin, name, sdist=sdist)


def _is_release(file: str, name: str, version: str) -> bool:
    spellings = "[-_.]+".join(re.split(r"[-_.]+", name))
    match = re.fullmatch(rf"{spellings}-(.+)\.(tar(\.\w+)?|tgz|zip)", file, re.IGNORECASE)
    try:
        return match is not None and Version(match[1]) == Version(version)
    except InvalidVersion:
        return False


def _choose(name: str, version: str, index: PackageIndex) -> tuple[Sdist, str]:
    sdists = [file for file in index.files(name) if file.is_sdist]
    matching = [file for file in sdists if _is_release(file.name, name, version)]
    if not matching:
        raise InputError(
            f"source.pypi: The package index has no source distribution of {name} {version}.",
            did_you_mean(version, {file.version for file in sdists if file.version})
            or "Build it from its git repository.",
        )
    best = min(matching, key=_preference)
    if not best.sha256 or not re.fullmatch(r"[0-9a-fA-F]{64}", best.sha256):
        raise InputError(
            f"source.pypi: The package index gives no sha256 for {best.name}.", "Name it with url and sha256."
        )
    if best.yanked:
        progress.warn(f"{best.name} has been yanked from the package index.")
    return Sdist(file=best.name, sha256=best.sha256), best.url


def _preference(file: IndexFile) -> tuple[bool, bool, str]:
    return file.yanked, not file.name.endswith(".tar.gz"), file.name


def _locate(name: str, sdist: Sdist, index: PackageIndex) -> str:
    for file in index.files(name):
        if file.name == sdist.file:
            return file.url
    raise InputError(
        f"source.pypi: The package index does not have {sdist.file}, which the lock names.",
        "Use the index that the lock was made with, or remove the sdist from the lock.",
    )
