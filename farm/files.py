"""Digests, writes that a crash cannot leave half done, and whether a file is still as it was written."""

import hashlib
import json
import os
import secrets
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, BinaryIO

from farm.platforms import here
from farm.retries import retrying

CHUNK = 1 << 20
PARTIAL = ".partial-"
"""The start of the name of a file that is being written."""
REPORT_MARK = "<!-- A report by wheelfarm -->"
"""Near the top of each report, so that one left in a project is not taken for source."""
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
# A file written this recently could be written again without its times changing.
SETTLING_NS = 3 * 10**9


def sha256_of_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def sha256_of_chunks(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def sha256_of_data(value: object) -> str:
    """The digest of JSON-like data, whatever the order of its keys."""
    return hashlib.sha256(_CANONICAL.encode(value).encode()).hexdigest()


@contextmanager
def replacing(
    path: Path,
    mode: int = 0o666,
    *,
    sync: bool = True,
    partial: Path | None = None,
    guard: AbstractContextManager[object] | None = None,
) -> Iterator[BinaryIO]:
    """A stream whose bytes appear at `path` whole, or not at all. Until then they are at `partial`.

    With `sync` they also outlast a power cut. Only a file that is checked by digest when read can do without.
    `guard` is held around the move, and prevents it by raising.
    """
    new_folders = sum(not parent.exists() for parent in path.parents) if sync else 0
    partial = partial or path.with_name(f"{PARTIAL}{secrets.token_hex(8)}")
    partial.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            yield stream
            if sync:
                stream.flush()
                os.fsync(stream.fileno())
        with guard or nullcontext():
            path.parent.mkdir(parents=True, exist_ok=True)
            if here.SYSTEM.holds_open_files:
                retrying(PermissionError, seconds=5, pause=0.02, longest_pause=0.1)(partial.replace, path)
            else:
                partial.replace(path)
            for folder in path.parents[: new_folders + 1] if sync else ():
                _sync_folder(folder)
    finally:
        partial.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    # Windows and some network file systems cannot.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_atomically(path: Path, data: bytes, mode: int = 0o666) -> None:
    with replacing(path, mode) as stream:
        stream.write(data)


def remove_tree(folder: Path) -> None:
    """Remove a folder even where a build left parts of it read-only, as Bazel does."""
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        return
    for parent, folders, files in os.walk(folder):
        for path in (
            Path(parent, name) for name in folders + (files if here.SYSTEM.holds_open_files else [])
        ):
            if not path.is_symlink():
                with suppress(OSError):
                    path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def read_up_to(stream: IO[bytes], size: int) -> Iterator[bytes]:
    while size and (chunk := stream.read(min(size, CHUNK))):
        size -= len(chunk)
        yield chunk


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK), b"")


def user_path(text: str, base: Path) -> Path:
    """A path that a user wrote. A `~NAME` that is nobody's stays as it is, where pathlib would raise."""
    return base / os.path.expanduser(text)  # noqa: PTH111


def state_of(status: os.stat_result) -> str:
    """Any write changes this, even one that puts the modification time back."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def current_sha256(path: Path) -> str:
    """All jobs of a run share their inputs, so a process reads a file again only if its state changes."""
    status = path.stat()
    if max(status.st_mtime_ns, status.st_ctime_ns) < time.time_ns() - SETTLING_NS:
        return _sha256_in_state(path, state_of(status))
    return sha256_of_file(path)


@lru_cache(maxsize=4096)
def _sha256_in_state(path: Path, state: str) -> str:
    return sha256_of_file(path)


def is_intact(path: Path, sha256: str) -> bool:
    """A file that is missing or cannot be read is not."""
    with suppress(OSError):
        return current_sha256(path) == sha256
    return False


def checksum_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def write_checksum(path: Path, sha256: str) -> None:
    """For a file whose name is not the digest of its bytes. The format is that of `sha256sum`."""
    write_atomically(checksum_file(path), f"{sha256}  {path.name}\n".encode())


def matching_checksum(path: Path) -> str | None:
    """The digest that was written beside the file, if there is one and the file still has it."""
    with suppress(OSError, ValueError):
        sha256, name = checksum_file(path).read_text(encoding="utf-8").split()
        if name == path.name and is_intact(path, sha256):
            return sha256
    return None


def write_with_digest(path: Path, data: bytes) -> None:
    """For the farm's own notes. The first line is the digest of the rest."""
    write_atomically(path, _digest_line(data) + data)


def read_with_digest(path: Path) -> bytes:
    """What `write_with_digest` was given. Raises `ValueError` if the file holds anything else."""
    line, newline, data = path.read_bytes().partition(b"\n")
    if line + newline != _digest_line(data):
        raise ValueError(f"{path} is damaged")
    return data


def _digest_line(data: bytes) -> bytes:
    return f"{hashlib.sha256(data).hexdigest()}\n".encode()
