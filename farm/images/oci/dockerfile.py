"""What a Dockerfile depends on: the farm's images that it starts from, and the files that it copies."""

import json
import re
from collections.abc import Mapping
from pathlib import Path, PurePath

from farm.errors import InputError
from farm.files import sha256_of_data, sha256_of_file
from farm.images.locks import is_farm_lock
from farm.text import read_text

_FILE_NAME = re.compile(r"(.*\.)?(Dockerfile|Containerfile)(\..*)?|.*\.dockerfile")
_FARM_BASE = re.compile(r"(?im)^([ \t]*FROM[ \t]+(?:--\S+[ \t]+)*)wheelfarm/([\w.-]+)(?=\s|$)")
_COPY = re.compile(r"(?im)^[ \t]*(?:COPY|ADD)[ \t]+((?:--\S+[ \t]+)*)(.+)$")


def looks_like_path(reference: str) -> bool:
    path = PurePath(reference)
    return reference.startswith((".", "/")) or path.is_absolute() or bool(_FILE_NAME.fullmatch(path.name))


def _read(path: Path) -> str:
    try:
        return read_text(path)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the Dockerfile {path}: {reason}.", "Check the path.") from error


def farm_bases(path: Path) -> list[str]:
    """The names in its `FROM wheelfarm/NAME` lines."""
    return sorted({name for _, name in _FARM_BASE.findall(_read(path))})


def with_bases(path: Path, tags: Mapping[str, str]) -> str:
    """Its text, with each `FROM wheelfarm/NAME` leading to that exact image."""
    return _FARM_BASE.sub(lambda found: found[1] + tags[found[2]], _read(path))


def copied_files(path: Path) -> list[str]:
    """All that `COPY` and `ADD` can reach, relative to its folder. The build's context holds no more."""
    text = re.sub(r"(?m)^[ \t]*#.*\n", "", _read(path))
    found: set[Path] = set()
    for options, arguments in _COPY.findall(re.sub(r"[\\`][ \t]*\n", " ", text)):
        for source in () if "--from=" in options else _words(arguments)[:-1]:
            pattern = re.sub(r"\*+", "*", re.sub(r"\$\{[^}]*\}|\$\w+", "*", source)).strip("/")
            parts = PurePath(pattern).parts
            if "://" in source or ".." in parts:
                continue
            for match in path.parent.glob(pattern) if parts else [path.parent]:
                found |= {match, *match.rglob("*")}
    # A lock holds the Dockerfile's digest, so the digest cannot hold the lock.
    names = (file.relative_to(path.parent) for file in found if not is_farm_lock(file))
    return sorted(name.as_posix() for name in names if name.parts and ".git" not in name.parts)


def _words(arguments: str) -> list[str]:
    try:
        listed = json.loads(arguments)
    except (ValueError, RecursionError):
        listed = None
    return [str(word) for word in listed] if isinstance(listed, list) else arguments.replace('"', "").split()


def digest(path: Path) -> str:
    files = {name: path.parent / name for name in (*copied_files(path), ".dockerignore")}
    contents = {name: sha256_of_file(file) for name, file in files.items() if file.is_file()}
    return sha256_of_data([_read(path), contents])
