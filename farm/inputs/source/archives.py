"""A source that is a tar or zip archive with a known digest, or an sdist on the package index."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from packaging.version import InvalidVersion, Version

from farm import progress
from farm.config.matrix.source import Sdist
from farm.downloads import download
from farm.errors import InputError, did_you_mean
from farm.files import sha256_of_file
from farm.inputs.package_index import PackageIndex
from farm.inputs.source.locations import local_path, public_url
from farm.inputs.source.spool import Spool, SpoolWriter, spooled
from farm.inputs.source.trees import Origin, Tree


def from_url(url: str, sha256: str, base: Path, cache: Path) -> Tree:
    origin: Origin = {"kind": "archive", "sha256": sha256}
    if re.match(r"https?://", url, re.IGNORECASE):
        origin["url"] = public_url(url, "source.url")
        name = str(origin["url"]).rpartition("/")[2]
        spool = _downloaded(lambda: url, sha256, "source.url", cache)
    elif re.match(r"(?!file:)\w+://", url, re.IGNORECASE):
        raise InputError(
            f"source.url: {url.partition(':')[0]} addresses are not supported.",
            "Give an HTTP address or a file.",
        )
    else:
        file = local_path(url, base)
        name = file.name
        _check_digest(file, sha256)
        spool = spooled(cache, sha256, "source.url", lambda writer: _read(file, writer))
    return Tree(spool.entries, spool.chunks, spool.time, origin, archive_label(name))


def archive_label(file_name: str) -> str:
    return re.sub(r"([-_]v?\d.*)?(\.tar(\.\w+)?|\.t[gbx]z2?|\.zip)$", "", file_name)


def _downloaded(find_url: Callable[[], str], sha256: str, where: str, cache: Path) -> Spool:
    """The archive's files. If they are in the cache, not even its address is looked up."""

    def fill(writer: SpoolWriter) -> None:
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            download(find_url(), Path(scratch, "archive"), sha256)
            _read(Path(scratch, "archive"), writer)

    return spooled(cache, sha256, where, fill)


def _check_digest(file: Path, sha256: str) -> None:
    try:
        found = sha256_of_file(file)
    except OSError as error:
        raise InputError(
            f"source.url: Could not read {file}: {error.strerror}.",
            "Give a file, relative to the matrix file.",
        ) from error
    if found != sha256:
        raise InputError(
            f"source.sha256: {file} has the sha256 {found}, not {sha256}.",
            "Find out why the file changed before you accept the new digest.",
        )


def _read(file: Path, writer: SpoolWriter) -> None:
    # Late, since `farm plan` seldom needs tarfile and the decompressors.
    from farm.inputs.source.members import read_archive

    read_archive(file, writer)


def from_index(request: str, pinned: Sdist | None, index: PackageIndex, cache: Path) -> Tree:
    name, _, version = request.partition("==")
    url = None
    if pinned and _is_release(pinned.file, name, version):
        sdist = pinned
    else:
        sdist, url = _choose(name, version, index)
    spool = _downloaded(lambda: url or _locate(name, sdist, index), sdist.sha256, "source.pypi", cache)
    origin: Origin = {"kind": "pypi", "pypi": request, "file": sdist.file, "sha256": sdist.sha256}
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
    best = min(matching, key=lambda file: (file.yanked, not file.name.endswith(".tar.gz"), file.name))
    if not best.sha256 or not re.fullmatch(r"[0-9a-fA-F]{64}", best.sha256):
        raise InputError(
            f"source.pypi: The package index gives no sha256 for {best.name}.", "Name it with url and sha256."
        )
    if best.yanked:
        progress.warn(f"{best.name} has been yanked from the package index.")
    return Sdist(file=best.name, sha256=best.sha256), best.url


def _locate(name: str, sdist: Sdist, index: PackageIndex) -> str:
    for file in index.files(name):
        if file.name == sdist.file:
            return file.url
    raise InputError(
        f"source.pypi: The package index does not have {sdist.file}, which the lock names.",
        "Use the index that the lock was made with, or remove the sdist from the lock.",
    )
