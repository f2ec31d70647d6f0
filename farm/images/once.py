"""Work on images that only one thread or process at a time may do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from farm.errors import InfrastructureError
from farm.files import remove_tree
from farm.home import farm_images
from farm.progress import Progress


def made_once(digest: str, fill: Callable[[Path], None], progress: Progress) -> Path:
    """The folder of that digest. It appears whole or not at all, and only one caller fills it."""
    folder = farm_images() / "layers" / digest
    if folder.is_dir():
        return folder
    unfinished = folder.with_suffix(".partial")
    try:
        with exclusively(digest, progress):
            if not folder.is_dir():
                remove_tree(unfinished)
                unfinished.mkdir(parents=True)
                try:
                    fill(unfinished)
                    unfinished.rename(folder)
                finally:
                    remove_tree(unfinished)
    except OSError as error:
        raise InfrastructureError(
            f"Could not assemble an image in {farm_images()}: {error}.",
            "Make room there, or point FARM_IMAGES at another folder.",
        ) from error
    return folder


@contextmanager
def exclusively(name: str, progress: Progress) -> Iterator[None]:
    """Hold a lock against other threads and processes. It ends with its holder, however that dies."""
    from filelock import FileLock, Timeout

    path = farm_images() / "locks" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=90)
    except Timeout:
        progress.note("Waiting for an image that another build is preparing")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
