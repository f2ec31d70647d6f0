"""From a lock to folders on this machine."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

from farm.errors import InputError
from farm.files import sha256_of_data
from farm.images.conda import packages as conda
from farm.images.conda.adapt import adapt
from farm.images.conda.layout import ASSEMBLY, TOOLCHAIN, layer_digest, packages_of
from farm.images.conda.once import layer_folder, made_once
from farm.images.conda.settle import compile_bytecode, settle
from farm.images.conda.system import write_system
from farm.images.conda.tools_python import hide_python
from farm.images.locks import require_assembly
from farm.model.image import CondaImage, HostImage, Layer, LockedImage, WindowsImage
from farm.platforms import here

_checked: set[Path] = set()
_checking: dict[Path, threading.Lock] = {}


def mounts(image: LockedImage, mirror: str | None = None) -> list[tuple[Path, str]]:
    """Each of the image's folders with its path inside, `/` first. Missing and damaged ones are assembled."""
    if isinstance(image, HostImage):
        raise InputError(
            f"The image {image.name!r} describes a machine, and no container can run it.",
            'Send those cells to a pool with sandbox = "host".',
        )
    if isinstance(image, WindowsImage):
        raise InputError(
            f"The image {image.name!r} is for Windows, and needs a Docker engine with Windows containers.",
            "Use one, or write its install scripts with `farm images build NAME --context FOLDER`.",
        )
    if not isinstance(image, CondaImage):
        raise InputError(
            f"The image {image.name!r} is a container image, which only Docker can run.",
            "Start a Docker engine, or use an image that extends a built-in one.",
        )
    require_assembly(image, ASSEMBLY)
    folders = {
        layer.prefix: _layer(layer_digest(layer), partial(_fill, layer, mirror)) for layer in image.layers
    }

    def fill_system(folder: Path) -> None:
        write_system(folder, folders)
        settle(folder)

    system = _layer(sha256_of_data([folder.name for folder in folders.values()]), fill_system)
    return [(system, "/"), *((folder, prefix) for prefix, folder in folders.items())]


def _layer(digest: str, fill: Callable[[Path], None]) -> Path:
    """A process checks each layer once, however many images and machines share it."""
    folder = layer_folder(digest)
    with _checking.setdefault(folder, threading.Lock()):
        if folder not in _checked or not folder.is_dir():
            _checked.add(made_once(digest, fill))
    return folder


def _fill(layer: Layer, mirror: str | None, folder: Path) -> None:
    if not here.SYSTEM.has_modes:
        raise InputError(
            f"{here.SYSTEM.title} cannot hold the links and modes of a Linux image.",
            "Push the image to a registry from a Linux machine, and name it there.",
        )
    conda.install(packages_of(layer), folder, layer.prefix, mirror)
    adapt(folder, layer.prefix)
    compile_bytecode(folder, layer.prefix)
    if layer.prefix == TOOLCHAIN:
        hide_python(folder)
    settle(folder)
