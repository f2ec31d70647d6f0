"""A source at one moment: its digest now, and its archive when a build needs it."""

import re
import threading
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from farm.config.matrix.source import Sdist
from farm.config.toml.text import parse_toml
from farm.errors import InfrastructureError, InputError
from farm.files import sha256_of_data
from farm.inputs.source.trees import EARLIEST, FOLDER, LATEST, LINK, Tree, follow
from farm.intact import matching_checksum, write_checksum
from farm.text import decode

# Raise this when the same tree starts to give a different archive.
FORMAT = 1
MOST_READ = 32 << 20


class Snapshot:
    def __init__(self, tree: Tree, subdirectory: str, cache: Path) -> None:
        self._tree = tree
        self._cache = cache
        self._lock = threading.Lock()
        self.epoch: int = min(max(tree.time, EARLIEST), LATEST)
        self.entries = tree.entries
        self.origin: dict[str, str | bool] = tree.origin
        self.sdist: Sdist | None = tree.sdist
        self.digest: str = sha256_of_data(
            [FORMAT, tree.entries, self.epoch, tree.history and tree.history.facts]
        )
        name = self._declared_name(subdirectory) or tree.label
        self.name: str = re.sub(r"[^a-z0-9]+", "-", name.lower())[:63].strip("-") or "project"

    def digest_without(self, paths: Collection[str]) -> str:
        """Of all but the contents of the files at or below those paths."""
        folders = tuple(f"{path}/" for path in paths)
        entries, history = dict(self._tree.entries), self._tree.history
        left_out = {name for name, e in entries.items() if e.mode != LINK and f"{name}/".startswith(folders)}
        entries |= {name: entries[name]._replace(size=0, content="") for name in left_out}
        if history:
            history = replace(
                history, changed={n: m for n, m in history.changed.items() if n not in left_out}
            )
        return sha256_of_data([FORMAT, entries, self.epoch, history and history.facts, sorted(paths)])

    def names(self) -> list[str]:
        """The files and links, relative to the source's root, without `.git`."""
        return sorted(path for path, entry in self._tree.entries.items() if entry.mode != FOLDER)

    def read(self, path: str) -> bytes | None:
        """The file's bytes as they were hashed, or None if there is no such file. Links are followed."""
        found = follow(self._tree.entries, path)
        if found is None or found not in self._tree.entries or self._tree.entries[found].mode == FOLDER:
            return None
        if self._tree.entries[found].size > MOST_READ:
            raise InputError(f"The source's {found} is larger than {MOST_READ >> 20} MiB.", "Shorten it.")
        return b"".join(self._tree.chunks(found))

    def archive(self) -> Path:
        """An uncompressed tar file with no top folder, made again if it is damaged. Any thread may call."""
        target = self._cache / "archives" / f"{self.digest}.tar"
        with self._lock:
            if not matching_checksum(target):
                from farm.inputs.source.tarball import write_tarball

                try:
                    write_checksum(target, write_tarball(self._tree, self.epoch, target))
                except OSError as error:
                    raise InfrastructureError(
                        f"Could not write the source's archive: {error}.",
                        f"Check that {target.parent} can be written and has room.",
                    ) from error
        return target

    def _declared_name(self, folder: str) -> str | None:
        # A broken pyproject.toml is reported by whatever needs more of it than a name.
        with suppress(ValueError, KeyError, TypeError):
            text = decode(self.read(f"{folder}/pyproject.toml") or b"")
            return str(parse_toml(text)["project"]["name"])
        return None
