"""The files of a download or a commit, kept in one file of the cache.

Nothing is unpacked on the controller, so a name or a link in a source never reaches its file system, and
modes, links and case survive on Windows. The contents come first, then a JSON table, then its digest
and its position.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from farm.errors import InfrastructureError, InputError
from farm.files import read_up_to, replacing
from farm.inputs.source.trees import Entry, check_contained, check_length, new_parents

MOST_BYTES = 16 << 30
MOST_ENTRIES = 1_000_000
MOST_NAME_BYTES = 128 << 20
_SMALLER = "Use a smaller source."


def _check_size(size: int, where: str) -> None:
    if size > MOST_BYTES:
        raise InputError(f"{where}: It unpacks to over {MOST_BYTES >> 30} GiB.", _SMALLER)


@dataclass
class SpoolWriter:
    _out: BinaryIO
    where: str
    time: int = 0
    entries: dict[str, Entry] = field(default_factory=dict)
    offsets: dict[str, int] = field(default_factory=dict)
    _folders: set[str] = field(default_factory=set)
    _count: int = 0
    _bytes: int = 0
    _name_bytes: int = 0

    def reserve(self, path: str, size: int, target: str = "") -> None:
        """Count a member against the limits. Reserve all before adding any, so that a refusal writes nothing.

        `size` is what it has once it is unpacked, and `target` is a link's. A repeated name counts again.
        """
        check_length(path, self.where)
        folders = new_parents(path, self._folders)
        self._folders.update(folders)
        self._count += 1
        self._bytes += max(size, 0)
        self._name_bytes += sum(map(len, (path, *folders)))
        _check_size(self._bytes, self.where)
        if max(self._count, len(self._folders)) > MOST_ENTRIES:
            raise InputError(f"{self.where}: It has over {MOST_ENTRIES:,} files or folders.", _SMALLER)
        self.reserve_target(target)

    def reserve_target(self, target: str) -> None:
        """For a link whose target is known only once it is read."""
        check_length(target, self.where)
        self._name_bytes += len(target)
        if self._name_bytes > MOST_NAME_BYTES:
            raise InputError(f"{self.where}: Its names take over {MOST_NAME_BYTES >> 20} MiB.", _SMALLER)

    def add(self, path: str, entry: Entry) -> None:
        self.entries[path] = entry

    def add_file(self, path: str, mode: int, chunks: Iterable[bytes]) -> None:
        start = self._out.tell()
        digest = hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
            self._out.write(chunk)
        self.offsets[digest.hexdigest()] = start
        self.add(path, Entry(mode, self._out.tell() - start, digest.hexdigest()))


@dataclass(frozen=True)
class Spool:
    file: Path
    time: int
    entries: dict[str, Entry]
    offsets: dict[str, int]

    def chunks(self, path: str) -> Iterator[bytes]:
        entry = self.entries[path]
        digest = hashlib.sha256()
        with suppress(OSError), self.file.open("rb") as stream:
            stream.seek(self.offsets[entry.content])
            for chunk in read_up_to(stream, entry.size):
                digest.update(chunk)
                yield chunk
        if digest.hexdigest() != entry.content:
            self.file.unlink(missing_ok=True)
            raise InfrastructureError(
                f"The cached source {self.file} was damaged, and has been removed.", "Run the command again."
            )


def spooled(cache: Path, key: str, where: str, fill: Callable[[SpoolWriter], None]) -> Spool:
    """The spool of that key. `fill` is called only if the cache has none that can be read."""
    file = cache / "trees" / key
    with suppress(OSError, ValueError, TypeError):
        spool = _load(file)
        # An earlier version may have let it in.
        _check_size(sum(entry.size for entry in spool.entries.values()), where)
        return spool
    with replacing(file) as out:
        writer = SpoolWriter(out, where)
        fill(writer)
        check_contained(writer.entries, where)
        position = out.tell()
        table = json.dumps([writer.time, writer.entries, writer.offsets]).encode()
        out.write(table + _digest(key, table) + position.to_bytes(8))
    return Spool(file, writer.time, writer.entries, writer.offsets)


def _digest(key: str, table: bytes) -> bytes:
    return hashlib.sha256(key.encode() + table).digest()


def _load(file: Path) -> Spool:
    with file.open("rb") as stream:
        stream.seek(-8, os.SEEK_END)
        stream.seek(int.from_bytes(stream.read()))
        rest = stream.read()
    table, digest = rest[:-40], rest[-40:-8]
    if digest != _digest(file.name, table):
        raise ValueError(f"{file} is damaged")
    time, entries, offsets = json.loads(table)
    return Spool(file, time, {path: Entry(*entry) for path, entry in entries.items()}, offsets)
