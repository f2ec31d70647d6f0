"""Whether a file that is read back from disk is still the one that was written."""

import hashlib
import os
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from farm.files import sha256_of_file, write_atomically

# A file written this recently could be written again without its times changing.
SETTLING_NS = 3 * 10**9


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
