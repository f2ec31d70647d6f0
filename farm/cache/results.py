"""Whether the blobs that an action result names are all still in the cache, and sound.

The messages are those of the Remote Execution API. Only their digests matter here, so protobuf is given no
schema and reads them as numbered fields.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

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
_CCACHE_MAGIC = b"\xcc\xac"
# A listing of a folder is parsed in memory. A result that names a larger one counts as a miss.
_LARGEST_LISTING = 256 << 20
_SHA256 = re.compile(r"[0-9a-f]{64}")


class _Malformed(Exception):
    pass


class _Blob(NamedTuple):
    kind: str
    digest: str
    size: int


def is_complete(stream: BinaryIO, disk: Disk, size: int) -> bool:
    """Also marks the blobs as used, so that they outlast the client's download. `size` is the value's."""
    try:
        # ccache's values may be large, so they are not read.
        is_ccache = stream.read(2) == _CCACHE_MAGIC
        stream.seek(0)
        pending = set() if is_ccache else set(_blobs(stream.read(size), "result"))
    except _Malformed:
        return True  # Not an action result, so it names no blobs.
    finally:
        stream.seek(0)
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
            return set(_blobs(stream.read(), blob.kind.lower())) if blob.size <= _LARGEST_LISTING else None
    except (OSError, _Malformed):
        return None


def _blobs(data: object, message: str) -> Iterator[_Blob]:
    for number, value in _fields(data):
        if (inner := _FIELDS[message].get(number)) and inner.isupper():
            fields = dict(_fields(value))
            digest, size = fields.get(1, b""), fields.get(2, 0)
            if not (isinstance(digest, bytes) and isinstance(size, int)) or len(digest) > 128:
                raise _Malformed
            yield _Blob(inner, digest.decode("latin-1"), size)
        elif inner:
            yield from _blobs(value, inner)


def _fields(data: object) -> list[tuple[int, object]]:
    # Only Bazel's builds pay for this import.
    from google.protobuf import empty_pb2, message, unknown_fields

    if isinstance(data, bytes):
        with suppress(message.DecodeError):
            fields: Any = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data))
            return [(field.field_number, field.data) for field in fields]
    raise _Malformed
