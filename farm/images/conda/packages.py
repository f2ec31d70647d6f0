"""Solve for conda-forge packages, and install locked ones. `worker.py` does the work."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from farm import progress
from farm.errors import InfrastructureError, InputError
from farm.files import remove_tree, sha256_of_file
from farm.home import farm_images
from farm.images.conda.layout import CHANNEL, Package
from farm.images.conda.manifest import find_damage, write_manifest
from farm.images.conda.once import exclusively
from farm.retries import retrying
from farm.text import scrubbed

_WORKER = Path(__file__).with_name("worker.py")
_ADVICE = "Check the network, the proxy, SSL_CERT_FILE and the free space, then run the command again."


def solve(
    specs: Sequence[str], subdir: str, glibc: str, preferred: Sequence[Package], mirror: str | None
) -> list[Package]:
    """The packages that satisfy `specs`, keeping as many of `preferred` as will fit."""
    request = {
        "cache": str(farm_images() / "repodata"),
        "channel": _channel(CHANNEL, mirror),
        "specs": specs,
        "subdir": subdir,
        "glibc": glibc,
        "preferred": {package.name: package.file for package in preferred},
    }
    outcome, answer = _ask("solve", request, lambda index, count: None)
    if outcome == "unsolvable":
        reason = "\n".join(scrubbed(answer).strip().splitlines()[:15])
        raise InputError(
            f"{CHANNEL} has no fitting packages for {subdir}. {reason}\n"
            "Change the names or versions in the image's definition."
        )
    if outcome != "done":
        raise InfrastructureError(
            f"Could not read the list of {CHANNEL}'s packages: {_tidy(answer)}.", _ADVICE
        )
    packages = sorted((Package(CHANNEL, *fields) for fields in answer), key=lambda package: package.file)
    for package in packages:
        if not (package.sha256 and package.size):
            raise InputError(f"{CHANNEL} gives no sha256 for {package.file}.", "Ask for a newer version.")
    return packages


def install(packages: Sequence[Package], folder: Path, prefix: str, mirror: str | None) -> None:
    """Fill `folder` with files that will work at `prefix`. Most are hard links into the package cache."""
    described = [
        asdict(p)
        | {"channel": _channel(p.channel, mirror), "name": p.name, "version": p.version, "build": p.build}
        for p in packages
    ]
    counted = [0] * len(packages)
    with (
        _checked_cache(packages) as cache,
        progress.transfer(f"Packages for {prefix}", sum(package.size for package in packages)) as advance,
    ):
        request = {"cache": str(cache), "packages": described, "folder": str(folder), "prefix": prefix}

        def received(index: int, count: int) -> None:
            # A download that starts again is not counted twice.
            further = max(min(count, packages[index].size) - counted[index], 0)
            counted[index] += further
            advance(further)

        for attempt in retrying(InfrastructureError, tries=3):
            with attempt:
                outcome, answer = _ask("install", request, received)
                if outcome != "done":
                    message = f"Could not install the packages for {prefix}: {_tidy(answer)}."
                    raise InfrastructureError(message, _ADVICE)


def _ask(verb: str, arguments: object, received: Callable[[int, int], None]) -> tuple[str, Any]:
    """The worker's last word. The request goes through a pipe, since a mirror's URL may hold a password."""
    stray = "the installer was killed"
    with subprocess.Popen(
        [sys.executable, "-P", _WORKER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as worker:
        assert worker.stdin
        assert worker.stdout
        worker.stdin.write(json.dumps([verb, arguments]) + "\n")
        worker.stdin.flush()
        for line in worker.stdout:
            if not line.startswith('["'):
                stray = line
                continue
            kind, content = json.loads(line)
            if kind != "received":
                return kind, content
            received(*content)
    return "failed", stray


def _channel(name: str, mirror: str | None) -> str:
    return f"{mirror.rstrip('/')}/{name}/" if mirror else name


def _tidy(reason: str) -> str:
    return scrubbed(" ".join(reason.split()))


@contextmanager
def _checked_cache(packages: Sequence[Package]) -> Iterator[Path]:
    """The folder of unpacked packages, without the damaged ones. The installer checks only downloads."""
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
