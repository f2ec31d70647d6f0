"""Whether the blobs that an action result names are all still in the cache, and sound.

The messages are those of the Remote Execution API. Only their digests matter here, so they are read
straight from protobuf's wire format, without copying the rest.
"""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from farm.cache.disk import Disk

# For each message, the fields that lead to digests. A name in capitals is a digest of a blob of that kind.
_FIELDS = {
    "result": {2: "file", 3: "output directory", 6: "BYTES", 8: "BYTES"},
    "output directory": {3: "TREE", 5: "ROOT"},
    "file": {2: "BYTES"},
    "tree": {1: "directory in a tree", 2: "directory in a tree"},
    "directory in a tree": {1: "file"},
    "root": {1: "file", 2: "subdirectory"},
    "subdirectory": {2: "ROOT"},
}
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_SHA256 = re.compile(r"[0-9a-f]{64}")


class _Malformed(Exception):
    pass


@dataclass(frozen=True)
class _Blob:
    kind: str
    digest: str
    size: int


def is_complete(stream: BinaryIO, disk: Disk, size: int | None = None) -> bool:
    """Also marks the blobs as used, so that they outlast the client's download. `size` is the value's."""
    try:
        with _mapped(stream) as data:
            pending = set(_blobs(data, range(size or len(data)), "result"))
    except _Malformed:
        return True  # Not an action result, so it names no blobs. ccache's values are like this.
    seen = set(pending)
    while pending:
        if (named := _named_by(pending.pop(), disk)) is None:
            return False
        pending |= named - seen
        seen |= named
    return True


def _named_by(blob: _Blob, disk: Disk) -> set[_Blob] | None:
    """The further blobs that this one names, or None if it is gone or damaged."""
    if blob.size == 0:
        return set()  # Clients need not upload the empty blob.
    if not _SHA256.fullmatch(blob.digest):
        return None
    path = disk.blob(blob.digest)
    try:
        with Path(path).open("rb", buffering=0) as stream:
            status = os.fstat(stream.fileno())
            if status.st_size != blob.size:
                return None
            if not (disk.is_known_sound(path, status) or disk.check(path, stream)):
                return None
            disk.use(path, stream)
            if blob.kind == "BYTES":
                return set()
            with _mapped(stream) as data:
                return set(_blobs(data, range(len(data)), blob.kind.lower()))
    except (OSError, _Malformed):
        return None


@contextmanager
def _mapped(stream: BinaryIO) -> Iterator[mmap.mmap]:
    if os.fstat(stream.fileno()).st_size == 0:
        raise _Malformed
    with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def _blobs(data: mmap.mmap, span: range, message: str) -> Iterator[_Blob]:
    for number, value in _fields(data, span):
        if inner := _FIELDS[message].get(number):
            if isinstance(value, int):
                raise _Malformed
            if inner.isupper():
                yield _digest(data, value, inner)
            else:
                yield from _blobs(data, value, inner)


def _digest(data: mmap.mmap, span: range, kind: str) -> _Blob:
    fields = dict(_fields(data, span))
    digest, size = fields.get(1, range(0)), fields.get(2, 0)
    if not (isinstance(digest, range) and isinstance(size, int)) or len(digest) > 128:
        raise _Malformed
    return _Blob(kind, data[digest.start : digest.stop].decode("latin-1"), size)


def _fields(data: mmap.mmap, span: range) -> Iterator[tuple[int, int | range]]:
    """Each field's number, with its value if that is a varint and else with where its bytes lie."""
    at, end = span.start, span.stop
    while at < end:
        tag, at = _varint(data, at, end)
        number, wire_type = tag >> 3, tag & 7
        if number == 0 or wire_type not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
            raise _Malformed
        if wire_type in (_FIXED64, _FIXED32):
            value = 8 if wire_type == _FIXED64 else 4
        else:
            value, at = _varint(data, at, end)
        if wire_type == _VARINT:
            yield number, value
        elif at + value > end:
            raise _Malformed
        else:
            yield number, range(at, at + value)
            at += value


def _varint(data: mmap.mmap, start: int, end: int) -> tuple[int, int]:
    value = 0
    for at in range(start, min(end, start + 10)):
        value |= (data[at] & 0x7F) << 7 * (at - start)
        if data[at] < 0x80:
            return value, at + 1
    raise _Malformed
