"""The unpacked conda packages. The installer checks a download, and trusts it from then on."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from farm import progress
from farm.errors import InfrastructureError
from farm.files import remove_tree, sha256_of_file
from farm.home import farm_images
from farm.images.conda.layout import Package
from farm.images.conda.manifest import find_damage, write_manifest
from farm.images.conda.once import exclusively


@contextmanager
def checked_cache(packages: Sequence[Package]) -> Iterator[Path]:
    """The cache's folder, to install from. Those packages that are damaged are gone from it."""
    cache = farm_images() / "packages"
    with exclusively("packages"):
        new = {}
        for package in packages:
            folder = cache / f"{package.name}-{package.version}-{package.build}"
            manifest = farm_images() / "manifests" / f"package-{package.sha256}"
            is_known = folder.exists() and manifest.exists()
            if folder.exists() and (find_damage(folder, manifest) if is_known else _belies_its_list(folder)):
                progress.note(f"The cached package {folder.name} has changed, and is downloaded again")
                _remove(folder)
            if not (is_known and folder.exists()):
                new[folder] = manifest
        yield cache
        for folder, manifest in new.items():
            write_manifest(folder, manifest)


def _belies_its_list(folder: Path) -> bool:
    """For a package that has no manifest yet. It lists the digests of its own files."""
    try:
        for listed in json.loads((folder / "info/paths.json").read_bytes())["paths"]:
            path = folder / listed["_path"]
            if listed["path_type"] == "softlink":
                if not path.is_symlink():
                    return True
            elif listed["path_type"] == "hardlink" and sha256_of_file(path) != listed["sha256"]:
                return True
    except (OSError, ValueError, KeyError, TypeError):
        return True
    return False


def _remove(folder: Path) -> None:
    """Layers keep the files that they share with it."""
    if folder.is_symlink() or folder.is_file():
        folder.unlink()
    remove_tree(folder)
    if folder.exists():
        raise InfrastructureError(f"The cached package {folder} is damaged.", "Delete that folder.")
