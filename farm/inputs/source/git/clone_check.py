"""Keep a cached clone sound. Git reads objects without checking them against their ids."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from farm import progress
from farm.files import remove_tree, sha256_of_data, write_atomically
from farm.inputs.source.git.command import GitFailed, git
from farm.intact import state_of


@contextmanager
def checked_clone(folder: Path) -> Iterator[None]:
    """Empty the folder if the clone in it is damaged. The caller holds its lock.

    `git fsck` takes minutes on a large repository, so it runs only if the files are not as they were left.
    """
    note, left_as = folder.with_suffix(".state"), b""
    with suppress(OSError):
        left_as = note.read_bytes()
    if any(folder.iterdir()) and left_as != _state(folder):
        try:
            git(folder, "--git-dir=.", "fsck", "--full", "--no-dangling", "--no-progress")
        except GitFailed:
            progress.warn(f"The cached clone {folder} is damaged, and is fetched again.")
            remove_tree(folder)
            folder.mkdir(exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            write_atomically(note, _state(folder))


def _state(folder: Path) -> bytes:
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)  # noqa: PTH118
    return sha256_of_data({path: state_of(os.lstat(path)) for path in paths}).encode()
