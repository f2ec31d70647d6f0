"""The source of a matrix file, with and without the files that only tests use."""

import posixpath
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from farm.home import farm_home, farm_images
from farm.images.catalog import own_files
from farm.images.locks import is_farm_lock
from farm.package_index import PackageIndex
from farm.progress import Progress
from farm.sources import Snapshot, snapshot
from farm.spec.config import Site
from farm.spec.lock import Lock
from farm.spec.source import Source


class ProjectFiles:
    """A snapshot, as recipes see it."""

    def __init__(self, taken: Snapshot, subdirectory: str) -> None:
        self.snapshot, self.subdirectory = taken, subdirectory
        self.digest, self.epoch = taken.digest, taken.epoch
        self.names = cache(taken.names)
        self._read = cache(taken.read)

    def read(self, path: str) -> bytes | None:
        return self._read(posixpath.normpath(f"{self.subdirectory}/{path}"))


class Sources:
    def __init__(self, source: Source, matrix_file: Path, site: Site, lock: Lock, progress: Progress) -> None:
        self._source, self._lock, self._progress = source, lock, progress
        self._base = matrix_file.absolute().parent
        self._index = PackageIndex(site.config.mirrors.pypi)
        # The farm's own files would change the source's digest with each run, or give a build secrets.
        own = [matrix_file.absolute(), lock.path.absolute(), farm_home(), farm_images()]
        own += [site.path.absolute()] if site.path else []
        own += [site.registry_lock] if is_farm_lock(site.registry_lock) else []
        # setuptools would even take their folder for the project's package.
        own += own_files(self._base)
        named = [site.config.cache.token_file, site.config.signing.key_file, site.config.store.url]
        named += [getattr(pool, "key_file", None) for pool in site.pools.values()]
        own += [site.resolve(path) for path in named if path]
        self._own = own + (_fetched(self._base / source.path) if source.path else [])
        self._taken: dict[tuple[str, ...], ProjectFiles] = {}

    def without(self, test_files: Sequence[str] = ()) -> ProjectFiles:
        """Only a folder can do without files. Any other source changes as a whole anyway."""
        source = self._source
        left_out = tuple(sorted(test_files)) if source.path else ()
        if left_out not in self._taken:
            taken = snapshot(
                source,
                base=self._base,
                cache=farm_images() / "sources",
                exclude=[*self._own, *(self._base / str(source.path) / path for path in left_out)],
                index=self._index,
                pinned=self._lock.sdist,
                progress=self._progress,
            )
            self._taken[left_out] = ProjectFiles(taken, source.subdirectory or ".")
        return self._taken[left_out]

    def snapshots(self) -> dict[str, Snapshot]:
        return {files.digest: files.snapshot for files in self._taken.values()}


def _fetched(project: Path) -> list[Path]:
    """The folders that `farm fetch` has made in the project, which are known by their shape."""
    cells = {log.parent for log in project.glob("*/cp3*-c*-*/build.log")}
    return [*cells, *(top for top in {cell.parent for cell in cells} if cells.issuperset(top.iterdir()))]
