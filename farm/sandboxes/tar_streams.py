"""Files into and out of a sandbox as tar streams, in constant memory."""

import io
import re
import shutil
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from farm.errors import CheckFailed
from farm.files import CHUNK, chunks_of, replacing


def pack(files: Mapping[str, bytes | Path]) -> Iterator[bytes]:
    for folder in sorted({str(parent) for name in files for parent in PurePosixPath(name).parents} - {"."}):
        member = tarfile.TarInfo(folder)
        member.type, member.mode = tarfile.DIRTYPE, 0o755
        yield member.tobuf()
    for name, content in files.items():
        member = tarfile.TarInfo(name)
        member.size = len(content) if isinstance(content, bytes) else content.stat().st_size
        yield member.tobuf()
        with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as stream:
            yield from chunks_of(stream)
        if member.size % tarfile.BLOCKSIZE:
            yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def safe_path(folder: Path, name: str) -> Path:
    """A name that a job chose, as a path that is inside `folder` on any system."""
    parts = name.split("/")
    if any(part in ("", ".", "..") or re.search(r"[\\:\0]", part) for part in parts):
        raise CheckFailed(f"the job left a file whose name is not safe: {name!r}")
    return folder.joinpath(*parts)


def unpack(chunks: Iterable[bytes], folder: Path) -> None:
    """Write the plain files below the archive's top folder. Links and devices are left out."""
    with tarfile.open(fileobj=_Reader(chunks), mode="r|", bufsize=CHUNK) as archive:
        for member in archive:
            if member.isreg() and (content := archive.extractfile(member)):
                with replacing(safe_path(folder, member.name.partition("/")[2])) as out:
                    shutil.copyfileobj(content, out, CHUNK)


def only_file(chunks: Iterable[bytes], offset: int) -> Iterator[bytes]:
    """The content of an archive's one file, from that byte on."""
    with tarfile.open(fileobj=_Reader(chunks), mode="r|", bufsize=CHUNK) as archive:
        member = archive.next()
        if member and member.isreg() and member.size > offset and (content := archive.extractfile(member)):
            while offset:
                offset -= len(content.read(min(offset, CHUNK)))
            yield from chunks_of(content)


class _Reader(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count] = self._rest[:count]
        self._rest = self._rest[count:]
        return count
