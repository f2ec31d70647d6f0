"""A folder, a git repository, an archive or an sdist becomes one deterministic archive."""

import re
from collections.abc import Collection
from pathlib import Path

from farm import progress
from farm.config.matrix.source import Sdist, Source
from farm.errors import InfrastructureError, InputError, did_you_mean
from farm.inputs.package_index import PackageIndex
from farm.inputs.source.snapshots import Snapshot

__all__ = ["Snapshot", "snapshot"]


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
            from farm.inputs.source.folder import from_folder

            tree = from_folder(source, base, cache, exclude)
        elif source.git:
            from farm.inputs.source.git.clones import from_git

            tree = from_git(source.git, source.ref, source.git_metadata, base, cache)
        elif source.url and source.sha256:
            from farm.inputs.source.archives import from_url

            tree = from_url(source.url, source.sha256, base, cache)
        else:
            from farm.inputs.source.sdists import from_index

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
