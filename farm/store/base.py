"""The seam between the farm and object storage."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from farm.errors import InputError
from farm.text import is_plain_url

_UNPORTABLE = re.compile(r"[\\\x00-\x1f\x7f\ud800-\udfff]")
# A write that succeeded but whose reply was lost is sent again, and then fails its own condition.
# A random value under this name in the object's metadata tells that case from another writer's win.
WRITER = "farm-writer"


@dataclass(frozen=True)
class StoredObject:
    key: str
    size: int
    modified: float


class Store(Protocol):
    """Objects under keys such as `runs/RUN/run.json`.

    Every method blocks, may be called from many threads and may be repeated safely. An object appears
    whole or not at all. Passing faults are retried inside and end as `InfrastructureError`; missing
    credentials, permissions or buckets are `Refused`.
    """

    def location(self, key: str = "") -> str:
        """Where a person finds the key: a path or a URL, without credentials."""

    def put(self, key: str, content: Path | bytes, content_type: str | None = None) -> None:
        """Create or replace an object. A file is streamed, whatever its size."""

    def copy(self, source_key: str, key: str) -> bool:
        """Copy an object without moving its bytes through this machine. False if there is none."""

    def open(self, key: str, offset: int = 0) -> Iterator[bytes] | None:
        """The object's bytes from `offset` on, in chunks, or None if there is none."""

    def read_versioned(self, key: str) -> tuple[bytes, str] | None:
        """A small object, and a token for `put_if` that changes whenever its content does."""

    def put_if(
        self, key: str, content: Path | bytes, version: str | None, content_type: str | None = None
    ) -> bool:
        """Write only if the object is still at `version`, or with None only if there is none."""

    def stat(self, key: str) -> StoredObject | None: ...

    def entries(self, folder: str) -> Iterator[StoredObject]:
        """Every object below a folder such as `runs/RUN`, sorted by key."""

    def folders(self, folder: str) -> list[str]:
        """The sorted names of the folders directly in this one."""

    def delete(self, keys: Iterable[str]) -> None:
        """Remove objects. A missing one is no error."""


def content_of(store: Store, key: str, offset: int = 0) -> bytes:
    """A small object's bytes, which are none if it is missing."""
    return b"".join(store.open(key, offset) or ())


def checked_key(key: str) -> str:
    """The key, if it means the same in every store and cannot name anything outside one."""
    if _UNPORTABLE.search(key) or any(part in ("", ".", "..") for part in key.split("/")):
        raise InputError(
            f"{key!r} cannot name anything in a store.",
            "Use names joined by single slashes, without '..', backslashes or control characters.",
        )
    return key


def folder_prefix(folder: str) -> str:
    """What the keys below a folder start with. The empty folder is the whole store."""
    return checked_key(folder.removesuffix("/")) + "/" if folder else ""


def opened(chunks: Iterator[bytes]) -> Iterator[bytes] | None:
    """Start a generator that yields `b""` once it has its object open, and nothing if there is none.

    Being started, it closes the object even if the caller reads nothing.
    """
    return None if next(chunks, None) is None else chunks


@dataclass(frozen=True)
class Place:
    scheme: str
    bucket: str
    prefix: str
    endpoint: str | None

    @classmethod
    def parse(cls, scheme: str, rest: str, endpoint: str | None) -> "Place":
        """Errors repeat neither the bucket nor the endpoint, where a user may have put a secret."""
        bucket, _, path = rest.partition("/")
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", bucket) or "?" in path:
            raise InputError(
                "store.url does not name a bucket.", f"Write {scheme}://BUCKET/PREFIX, without credentials."
            )
        if endpoint is not None and not is_plain_url(endpoint):
            raise InputError(
                "store.endpoint is not a server's address.", "Write https://HOST:PORT, without credentials."
            )
        try:
            prefix = folder_prefix(path.strip("/"))
        except InputError as error:
            raise InputError(f"store.url: {error.message}", error.next_step) from None
        return cls(scheme, bucket, prefix, endpoint and endpoint.rstrip("/"))

    def url(self, key: str = "") -> str:
        return f"{self.scheme}://{self.bucket}/{self.prefix}{key}".rstrip("/")

    def name(self, key: str) -> str:
        return self.prefix + checked_key(key)

    def below(self, folder: str) -> str:
        return self.prefix + folder_prefix(folder)
