"""The locked wheels, kept by digest. One is downloaded again only if it is damaged."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from farm.downloads import download
from farm.errors import InfrastructureError, InputError
from farm.files import is_intact
from farm.home import farm_images
from farm.inputs.package_index import PackageIndex

PARALLEL_DOWNLOADS = 8

_PIN = re.compile(r"([A-Za-z0-9][\w.]*(?:-[\w.!+]+){4,5}\.whl) ([0-9a-f]{64})", re.ASCII)


def fetch(pins: Iterable[str], *, index: PackageIndex) -> list[Path]:
    """The file of each `FILE.whl SHA256`, in order. Threads and processes may call this at once."""
    files = [_place(pin) for pin in pins]
    missing: dict[str, list[Path]] = {}
    for file in dict.fromkeys(files):
        if not is_intact(file, file.parent.name):
            missing.setdefault(file.name.partition("-")[0], []).append(file)
    if missing:
        with ThreadPoolExecutor(PARALLEL_DOWNLOADS) as pool:
            list(pool.map(lambda project: _download(project, missing[project], index), missing))
    return files


def _place(pin: str) -> Path:
    match = _PIN.fullmatch(pin)
    if not match or len(match[1]) > 255:
        raise InputError(
            f"The lock holds {pin!r}, which is not a wheel's file name and its sha256.",
            "Restore the lock from version control, or delete it to have it written again.",
        )
    return farm_images() / "wheels" / match[2] / match[1]


def _download(project: str, files: list[Path], index: PackageIndex) -> None:
    from filelock import FileLock

    urls: dict[str, str] = {}
    for file in files:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            # Cells that start together need the same wheels. One downloads, and the others wait.
            with FileLock(file.parent / ".lock"):
                if is_intact(file, file.parent.name):
                    continue
                urls = urls or {listed.name: listed.url for listed in index.files(project)}
                if file.name not in urls:
                    raise InputError(
                        f"The package index does not have {file.name}, which the lock names.",
                        "Use the index that the lock was made with, or delete the lock to resolve again.",
                    )
                download(urls[file.name], file, file.parent.name)
        except OSError as error:
            raise InfrastructureError(
                f"Could not save {file.name}: {error}.",
                f"Check that {farm_images()} can be written and has room.",
            ) from error
