"""A folder, a git repository, an archive or an sdist becomes one deterministic archive."""

import re
import threading
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from farm import progress
from farm.config.matrix.source import Sdist, Source
from farm.config.toml.text import parse_toml
from farm.errors import InfrastructureError, InputError, did_you_mean
from farm.files import matching_checksum, sha256_of_data, write_checksum
from farm.inputs.package_index import PackageIndex
from farm.inputs.source.archives import from_index, from_url
from farm.inputs.source.folder import from_folder
from farm.inputs.source.git.clones import from_git
from farm.inputs.source.trees import EARLIEST, FOLDER, LATEST, LINK, Tree, follow
from farm.text import decode

# Raise this when the same tree starts to give a different archive.
FORMAT = 1
MOST_READ = 32 << 20


class Snapshot:
    """A source at one moment: its digest now, and its archive when a build needs it."""

    def __init__(self, tree: Tree, subdirectory: str, cache: Path) -> None:
        self._tree = tree
        self._cache = cache
        self._lock = threading.Lock()
        self.epoch: int = min(max(tree.time, EARLIEST), LATEST)
        self.entries = tree.entries
        self.origin = tree.origin
        self.sdist = tree.sdist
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


def snapshot(
    source: Source,
    *,
    base: Path,
    cache: Path,
    exclude: Collection[Path],
    index: PackageIndex,
    pinned: Sdist | None,
) -> Snapshot:
    """Hash the source as it is now. Its paths are relative to `base`; `exclude` applies to a folder."""
    cache = cache.absolute()
    try:
        if source.path:
            tree = from_folder(source, base, cache, exclude)
        elif source.git:
            tree = from_git(source.git, source.ref, source.git_metadata, base, cache)
        elif source.url and source.sha256:
            tree = from_url(source.url, source.sha256, base, cache)
        else:
            tree = from_index(str(source.pypi), pinned, index, cache)
    except OSError as error:
        raise InfrastructureError(
            f"Could not take in the source: {error}.", f"Check that {cache} can be written and has room."
        ) from error

    if not tree.entries:
        raise InputError("source: It has no files.", "Point it at the project.")
    folder = source.subdirectory or "."
    if folder != "." and not any(path.startswith(f"{folder}/") for path in tree.entries):
        folders = {path.rpartition("/")[0] for path in tree.entries} - {""}
        raise InputError(
            f"source.subdirectory: The source has no folder {folder!r}.",
            did_you_mean(folder, folders) or "Remove the key.",
        )
    taken = Snapshot(tree, folder, cache)
    if tree.history and tree.history.shallow and not tree.history.tags and _versions_by_tag(taken, folder):
        progress.warn(
            "The project takes its version from git tags, and this shallow clone reaches none. "
            "Run `git fetch --unshallow --tags` to get the right version."
        )
    return taken


def _versions_by_tag(taken: Snapshot, folder: str) -> bool:
    tools = rb"setuptools[-_]scm|hatch[-_]vcs|versioneer|versioningit|dynamic[-_]versioning"
    return any(
        re.search(tools, taken.read(f"{folder}/{file}") or b"") for file in ("pyproject.toml", "setup.py")
    )
