"""Sources as a kind of input. The store keeps them, so a run can go on without its checkout."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from farm.errors import InfrastructureError
from farm.files import is_intact, matching_checksum, write_checksum
from farm.home import farm_images
from farm.inputs.source import Snapshot
from farm.runner.places import Places
from farm.store.base import content_of
from farm.store.runs import Damaged, Runs, source_key


class Sources:
    def __init__(self, runs: Runs) -> None:
        self._runs, self._lock = runs, threading.Lock()
        self._at_hand: dict[str, Callable[[], Path]] = {}

    def pin(self, wanted: Snapshot) -> tuple[str, ...]:
        self._at_hand[wanted.digest] = wanted.archive
        return (wanted.digest,)

    def fetch(self, pins: Sequence[str]) -> list[Path]:
        return [self._at_hand[pin]() if pin in self._at_hand else self._download(pin) for pin in pins]

    def stage(self, pin: str, places: Places) -> str:
        return places.source_archive(pin)

    def store(self, digest: str) -> None:
        """If that source is at hand, and not stored yet."""
        store = self._runs.store
        if digest in self._at_hand and not store.stat(_checksum_key(digest)):
            archive = self._at_hand[digest]()
            store.put(source_key(digest), archive)
            # The checksum is the one from when the archive was made, so it never vouches for damage.
            if not (checksum := matching_checksum(archive)):
                message = f"{archive} changed while it was being stored."
                raise InfrastructureError(message, "Run the command again.")
            store.put(_checksum_key(digest), checksum.encode())

    def _download(self, digest: str) -> Path:
        path = farm_images() / "sources" / "stored" / f"{digest}.tar"
        with self._lock:
            if not matching_checksum(path):
                checksum = content_of(self._runs.store, _checksum_key(digest)).decode(errors="replace")
                try:
                    if not is_intact(path, checksum):
                        self._runs.download(source_key(digest), checksum, path)
                except Damaged:
                    # Without its checksum, the next submit stores the source again.
                    self._runs.store.delete([_checksum_key(digest)])
                    raise
                write_checksum(path, checksum)
        return path


def _checksum_key(digest: str) -> str:
    return f"{source_key(digest)}.sha256"
