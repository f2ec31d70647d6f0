"""A store in a folder, which several processes may share."""

import errno
import hashlib
import io
import os
import re
import secrets
import shutil
import stat
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from farm.errors import InfrastructureError, InputError, Refused, ignoring
from farm.files import CHUNK, chunks_of, replacing
from farm.platforms import here
from farm.store.base import StoredObject, checked_key, folder_prefix, opened

# The store's own files lie at its top, under names that no key may have.
_OWN = ".farm-"
_PARTIAL = f"{_OWN}partial-"
_SWEEP_SECONDS = 3600
_ABANDONED_SECONDS = 86400
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


class _Changed(Exception):
    """The object is not at the version that a write asks for."""


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.realpath(root))
        self._next_sweep = 0.0
        self._threads = threading.Lock()

    def location(self, key: str = "") -> str:
        return str(self._root / key)

    def put(self, key: str, content: Path | bytes, content_type: str | None = None) -> None:
        self._write(key, content, self._locked())

    def copy(self, source_key: str, key: str) -> bool:
        if self.stat(source_key) is None:
            return False
        try:
            self.put(key, self._path(source_key))
        except InfrastructureError:
            if self.stat(source_key) is None:
                return False
            raise
        return True

    def open(self, key: str, offset: int = 0) -> Iterator[bytes] | None:
        return opened(self._chunks(key, offset))

    def read_versioned(self, key: str) -> tuple[bytes, str] | None:
        if (chunks := self.open(key)) is None:
            return None
        content = b"".join(chunks)
        return content, hashlib.sha256(content).hexdigest()

    def put_if(
        self, key: str, content: Path | bytes, version: str | None, content_type: str | None = None
    ) -> bool:
        @contextmanager
        def unchanged() -> Iterator[None]:
            with self._locked():
                current = self.read_versioned(key) if version else None
                is_same = current and current[1] == version if version else self.stat(key) is None
                if not is_same:
                    raise _Changed
                yield

        with suppress(_Changed):
            self._write(key, content, unchanged())
            return True
        return False

    def stat(self, key: str) -> StoredObject | None:
        with self._explained(key), suppress(*_ABSENT):
            status = self._path(key).stat()
            if stat.S_ISREG(status.st_mode):
                return StoredObject(key, status.st_size, status.st_mtime)
        return None

    def entries(self, folder: str) -> Iterator[StoredObject]:
        prefix = folder_prefix(folder)
        for name in sorted(self._names(prefix)):
            if name.endswith("/"):
                yield from self.entries(prefix + name)
            elif entry := self.stat(prefix + name):
                yield entry

    def folders(self, folder: str) -> list[str]:
        return sorted(name[:-1] for name in self._names(folder_prefix(folder)) if name.endswith("/"))

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            if self.stat(key) is None:
                continue
            path = self._path(key)
            with self._explained(key), self._locked():
                path.unlink(missing_ok=True)
                # As in a bucket, a folder exists only while something is in it.
                with suppress(OSError):
                    for parent in path.parents[: key.count("/")]:
                        parent.rmdir()

    def _path(self, key: str) -> Path:
        path = self._root / checked_key(key)
        forbidden = here.SYSTEM.forbidden_in_names
        if key.startswith(_OWN) or (forbidden and re.search(forbidden, key)):
            raise InputError(f"{key!r} cannot name anything in a folder store.", "Choose another name.")
        if not Path(os.path.realpath(path)).is_relative_to(self._root):
            raise Refused(f"{path} leads out of the store through a link.", "Put the real files there.")
        return path

    def _names(self, prefix: str) -> list[str]:
        """What is directly in a folder. A folder's name ends in a slash, so that it sorts as its keys do."""
        folder = self._path(prefix[:-1]) if prefix else self._root
        with self._explained(prefix), suppress(*_ABSENT), os.scandir(folder) as items:
            return [
                item.name + "/" if item.is_dir() else item.name
                for item in items
                if not item.is_symlink() and not (prefix + item.name).startswith(_OWN)
            ]
        return []

    def _chunks(self, key: str, offset: int) -> Iterator[bytes]:
        if self.stat(key) is None:
            return
        with self._explained(key), suppress(*_ABSENT), self._path(key).open("rb") as stream:
            yield b""
            stream.seek(offset)
            yield from chunks_of(stream)

    def _write(self, key: str, content: Path | bytes, guard: AbstractContextManager[None]) -> None:
        path, partial = self._path(key), self._root / f"{_PARTIAL}{secrets.token_hex(8)}"
        with self._explained(key), replacing(path, partial=partial, guard=guard) as stream:
            self._remove_abandoned()
            with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as source:
                shutil.copyfileobj(source, stream, CHUNK)

    def _remove_abandoned(self) -> None:
        # Each write in progress is such a file, so looking every time would cost more the busier we are.
        if time.time() < self._next_sweep:
            return
        self._next_sweep = time.time() + _SWEEP_SECONDS
        for partial in self._root.glob(f"{_PARTIAL}*"):
            with ignoring(OSError):
                if partial.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    partial.unlink()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock

        with self._threads, FileLock(self._root / f"{_OWN}lock").acquire(poll_interval=0.005):
            yield

    @contextmanager
    def _explained(self, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise Refused(
                    f"The disk of the store at {self._root} is full, so {key} was not written.",
                    "Free some space there, or set store.url to a larger place.",
                ) from error
            problem = f"The store at {self._root} failed on {key or 'its folder'}: {error}."
            if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
                advice = "Check that store.url names a folder that you may read and write."
                raise Refused(problem, advice) from error
            raise InfrastructureError(problem, "Check the path and its disk, then try again.") from error
