"""From a lock to folders on this machine."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from farm.errors import InfrastructureError, InputError
from farm.files import remove_tree, sha256_of_data
from farm.home import farm_images
from farm.images import conda
from farm.images.adapt import adapt
from farm.images.layout import ASSEMBLY, layer_digest, packages_of
from farm.images.settle import compile_bytecode, settle
from farm.images.system import write_system
from farm.progress import Progress
from farm.spec.locked_image import Layer, LockedImage


def mounts(image: LockedImage, progress: Progress, mirror: str | None = None) -> list[tuple[Path, str]]:
    """Each of the image's folders with its path inside, `/` first. Missing ones are assembled."""
    if image.root:
        raise InputError(
            f"The image {image.name!r} describes a machine, and no container can run it.",
            'Send those cells to a pool with sandbox = "host".',
        )
    if image.downloads:
        raise InputError(
            f"The image {image.name!r} is for Windows, and needs a Docker engine with Windows containers.",
            "Use one, or write its install scripts with `farm images build NAME --context FOLDER`.",
        )
    if not image.layers:
        raise InputError(
            f"The image {image.name!r} is a container image, which only Docker can run.",
            "Start a Docker engine, or use an image that extends a built-in one.",
        )
    if image.assembly != ASSEMBLY:
        raise InputError(
            f"The image {image.name!r} was locked by another version of wheelfarm.",
            "Use that version, or submit the matrix again.",
        )
    folders = {
        layer.prefix: made_once(layer_digest(layer), partial(_fill, layer, progress, mirror), progress)
        for layer in image.layers
    }

    def fill_system(folder: Path) -> None:
        write_system(folder, folders)
        settle(folder)

    system = made_once(sha256_of_data([folder.name for folder in folders.values()]), fill_system, progress)
    return [(system, "/"), *((folder, prefix) for prefix, folder in folders.items())]


def _fill(layer: Layer, progress: Progress, mirror: str | None, folder: Path) -> None:
    if os.name == "nt":
        raise InputError(
            "Windows cannot hold the links and modes of a Linux image.",
            "Push the image to a registry from a Linux machine, and name it there.",
        )
    conda.install(packages_of(layer), folder, layer.prefix, progress, mirror)
    adapt(folder, layer.prefix)
    compile_bytecode(folder, layer.prefix)
    settle(folder)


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
