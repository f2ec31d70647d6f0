"""A source that is a tar or zip archive with a known digest."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from farm.downloads import download
from farm.errors import InputError
from farm.files import sha256_of_file
from farm.inputs.source.locations import local_path, public_url
from farm.inputs.source.spool import Spool, SpoolWriter, spooled
from farm.inputs.source.trees import Tree


def from_url(url: str, sha256: str, base: Path, cache: Path) -> Tree:
    origin: dict[str, str | bool] = {"kind": "archive", "sha256": sha256}
    if re.match(r"https?://", url, re.IGNORECASE):
        origin["url"] = public_url(url, "source.url")
        name = str(origin["url"]).rpartition("/")[2]
        spool = downloaded(lambda: url, sha256, "source.url", cache)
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


def downloaded(find_url: Callable[[], str], sha256: str, where: str, cache: Path) -> Spool:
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
    from farm.inputs.source.members import read_archive

    read_archive(file, writer)
