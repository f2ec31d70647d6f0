"""The cache's files: atomic writes and a size cap, in a folder that several processes may share."""

import hashlib
import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from farm.errors import ignoring
from farm.files import read_up_to, replacing, state_of

KINDS = ("ac", "cas")
_BLOCK = 4096
# Eviction reads the whole folder, so it frees a good share each time.
_KEPT_SHARE = 0.9
_ABANDONED_SECONDS = 3600
_MOST_REMEMBERED = 50_000
# A result's key says nothing about its bytes, so its file ends in a digest of its name and its value.
_WITH_DIGEST = ".checked"
_DIGEST_SIZE = 32


@dataclass(frozen=True)
class Usage:
    size: int
    entries: int


def charged(size: int) -> int:
    """What an entry counts against the cap: whole blocks, as on the disk."""
    return max(1, -(-size // _BLOCK)) * _BLOCK


def mark_used(path: str) -> None:
    # The kernel's own file clock is too coarse to order entries.
    now = time.time_ns()
    with suppress(OSError):
        os.utime(path, ns=(now, now))


def new_digest(path: str) -> "hashlib._Hash":
    """To be given the entry's value."""
    return hashlib.sha256(path.rpartition("/")[2].encode() if path.endswith(_WITH_DIGEST) else b"")


def value_size(path: str, file_size: int) -> int:
    return file_size - _DIGEST_SIZE if path.endswith(_WITH_DIGEST) else file_size


def without_digest(result: str) -> str:
    """Where earlier versions kept that result."""
    return result.removesuffix(_WITH_DIGEST)


class Disk:
    """Entries are files, and an entry's last use is its modification time.

    Reading takes no lock. Paths are strings, because `Path` would cost more than a small read does.
    """

    def __init__(self, folder: Path, max_size: int) -> None:
        self.folder = folder.absolute()
        self.max_size = max_size
        self.evicted = 0
        self._root = str(self.folder)
        self._threads = threading.Lock()
        self._sound: dict[str, str] = {}
        """The state of each entry when it was last found sound."""

    def blob(self, digest: str) -> str:
        return f"{self._root}/cas/{digest[:2]}/{digest}"

    def result(self, prefix: str, key: str) -> str:
        """Hashing keeps prefixes apart, and keeps a client's text out of file names."""
        name = hashlib.sha256(f"{prefix}/{key}".encode()).hexdigest()
        return f"{self._root}/ac/{name[:2]}/{name}{_WITH_DIGEST}"

    def is_known_sound(self, path: str, status: os.stat_result) -> bool:
        return self._sound.get(path) == state_of(status)

    def check(self, path: str, stream: BinaryIO) -> bool:
        """Whether the open entry matches its digest. One that does not is removed."""
        digest = new_digest(path)
        for chunk in read_up_to(stream, max(0, value_size(path, os.fstat(stream.fileno()).st_size))):
            digest.update(chunk)
        if path.endswith(_WITH_DIGEST):
            is_sound = stream.read() == digest.digest()
        else:
            is_sound = path == self.blob(digest.hexdigest()) or path.startswith(f"{self._root}/ac/")
        stream.seek(0)
        if not is_sound:
            with ignoring(OSError):
                self.remove(path)
        return is_sound

    def use(self, path: str, stream: BinaryIO) -> None:
        """Note the use of an open entry that is sound. It is not hashed again while its state stays."""
        mark_used(path)
        if len(self._sound) >= _MOST_REMEMBERED:
            self._sound.clear()
        self._sound[path] = state_of(os.fstat(stream.fileno()))

    def writing(self, path: str) -> AbstractContextManager[BinaryIO]:
        """The end of the block may wait for the lock, and for eviction."""
        partial, target = self.folder / "incoming" / secrets.token_hex(16), Path(path)
        return replacing(target, sync=False, partial=partial, guard=self._counting(partial, target))

    @contextmanager
    def _counting(self, partial: Path, target: Path) -> Iterator[None]:
        needed = charged(partial.stat().st_size)
        with self._locked():
            usage, old = self.usage(), _charge_of(target)
            if usage.size - old + needed > self.max_size:
                usage = self._evict(int(self.max_size * _KEPT_SHARE) - needed)
                old = _charge_of(target)
            mark_used(str(partial))
            # Counted first: a crash in between leaves the count too high, which the next eviction mends.
            self._record(Usage(usage.size - old + needed, usage.entries + (not old)))
            try:
                yield
            except OSError:
                self._record(usage)
                raise

    def remove(self, path: str) -> bool:
        target = Path(path)
        if not target.exists():
            return False
        with self._locked():
            usage = self.usage()
            if old := _charge_of(target):
                target.unlink()
                self._record(Usage(usage.size - old, usage.entries - 1))
            return bool(old)

    def trim(self) -> None:
        """Come under a cap that is lower than it was."""
        with self._locked():
            if self.usage().size > self.max_size:
                self._evict(int(self.max_size * _KEPT_SHARE))

    def remove_abandoned(self) -> None:
        """Remove the uploads that a killed server left half done."""
        for partial in self.folder.glob("incoming/" + "[0-9a-f]" * 32):
            with ignoring(OSError):
                if partial.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    partial.unlink()

    def _evict(self, goal: int) -> Usage:
        oldest_first = sorted(self._scan())
        size, entries = sum(charge for _, charge, _ in oldest_first), len(oldest_first)
        for used, charge, path in oldest_first:
            if size <= goal:
                break
            entry = Path(path)
            # Windows cannot remove a file that is being served.
            with ignoring(OSError):
                if entry.stat().st_mtime_ns == used:
                    entry.unlink()
                    size, entries = size - charge, entries - 1
                    self.evicted += 1
        self._record(usage := Usage(size, entries))
        return usage

    def _scan(self) -> Iterator[tuple[int, int, str]]:
        for kind in KINDS:
            for shard in self.folder.glob(f"{kind}/[0-9a-f][0-9a-f]"):
                with os.scandir(shard) as items:
                    for item in items:
                        with suppress(FileNotFoundError):
                            status = item.stat()
                            yield status.st_mtime_ns, charged(status.st_size), item.path

    def usage(self) -> Usage:
        with suppress(FileNotFoundError, ValueError):
            size, entries = map(int, (self.folder / "usage").read_bytes().split())
            if min(size, entries) >= 0:
                return Usage(size, entries)
        charges = [charge for _, charge, _ in self._scan()]
        return Usage(sum(charges), len(charges))

    def _record(self, usage: Usage) -> None:
        # Written in place and at one length, so that it needs no free space.
        counter = self.folder / "usage"
        with counter.open("r+b" if counter.exists() else "wb") as stream:
            stream.write(b"%20d %20d" % (usage.size, usage.entries))
            stream.truncate()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock

        with self._threads, FileLock(self.folder / "lock").acquire(poll_interval=0.002):
            yield


def _charge_of(path: Path) -> int:
    try:
        return charged(path.stat().st_size)
    except FileNotFoundError:
        return 0
