"""Which project a matrix file or a folder is, as far as this machine's files tell."""

import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farm.config.matrix.source import Source
from farm.config.toml.file import decode_text
from farm.config.toml.text import parse_toml
from farm.errors import InputError
from farm.files import sha256_of_data, user_path
from farm.inputs.source.archives import archive_label
from farm.inputs.source.git.clones import is_remote, repository_label
from farm.inputs.source.locations import local_path, public_url

LOCAL = "local:"
"""The start of the id of a project that is known only by its place on one machine."""
_MARKERS = ("pyproject.toml", "setup.py", "MODULE.bazel", "WORKSPACE", "WORKSPACE.bazel")
_MOST_BYTES = 1 << 20


@dataclass(frozen=True)
class Project:
    id: str
    """What its runs record. It outlasts a change of version, and holds no path."""
    name: str
    is_declared: bool = False
    """Whether the name is the project's own. Otherwise it is that of a folder, repository or archive."""
    folder: Path | None = None
    url: str | None = None
    sha256: str | None = None


def project_of(matrix_file: Path) -> Project | None:
    """None for a file that is no matrix file."""
    data = _read(matrix_file)
    with suppress(KeyError, ValueError, OSError, RuntimeError, InputError):
        if "matrix" in data:
            return _of_source(Source.model_validate(data["source"]), matrix_file.absolute().parent)
    return None


def projects_near(start: Path) -> tuple[list[Project], list[Project]]:
    """The projects of the nearest matrix files, and before them the source folders on the way up to those."""
    passed: list[Project] = []
    for folder in (start, *start.parents):
        with suppress(OSError):
            if found := [project for file in sorted(folder.glob("*.toml")) if (project := project_of(file))]:
                on_the_way = {place for place in (start, *start.parents) if folder in place.parents}
                return passed, [project for project in found if project.folder in on_the_way] or found
            if any((folder / name).is_file() for name in _MARKERS):
                passed.append(_of_folder(folder, ".", folder.name))
    return passed, []


def _of_source(source: Source, base: Path) -> Project:
    inner = source.subdirectory or "."
    if source.path:
        root = user_path(source.path, base).resolve()
        return _of_folder(root, inner, root.name)
    if source.pypi:
        return _declared(source.pypi.partition("==")[0])
    if source.git and not is_remote(source.git):
        root = local_path(source.git, base).resolve()
        return _of_folder(root, inner, repository_label(str(root)))
    if source.git:
        url = public_url(source.git, "source.git")
        place = url.rstrip("/").removesuffix(".git")
        return Project(f"git:{_digest(place, inner)}", _plain(repository_label(url)), url=url)
    if re.match(r"https?://", str(source.url), re.IGNORECASE):
        url = public_url(str(source.url), "source.url")
        place = re.sub(r"\d+(\.\d+)+\w*|[0-9a-f]{7,}", "", url)
        name = _plain(archive_label(url.rpartition("/")[2]))
        return Project(f"url:{_digest(place, inner)}", name, url=url, sha256=source.sha256)
    file = local_path(str(source.url), base).resolve()
    label = archive_label(file.name)
    return Project(_local_id(file.parent / label / inner), _plain(label), sha256=source.sha256)


def _of_folder(root: Path, inner: str, label: str) -> Project:
    with suppress(KeyError, TypeError):
        return _declared(str(_read(root / inner / "pyproject.toml")["project"]["name"]), root / inner)
    return Project(_local_id(root / inner), _plain(label), folder=root / inner)


def _declared(name: str, folder: Path | None = None) -> Project:
    return Project(f"name:{_plain(name)}", _plain(name), is_declared=True, folder=folder)


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:63].strip("-") or "project"


def _local_id(place: Path) -> str:
    top = next((folder for folder in (place, *place.parents) if (folder / ".git").exists()), place)
    return f"{LOCAL}{_digest(socket.gethostname(), str(place))}:{_digest(place.relative_to(top).as_posix())}"


def same_place_in_checkout(first: str, second: str) -> bool:
    """Whether two ids are of folders with one path from the tops of their checkouts."""
    return first.startswith(LOCAL) and first.rpartition(":")[2] == second.rpartition(":")[2]


def _digest(*parts: str) -> str:
    return sha256_of_data(parts)[:32]


def _read(file: Path) -> dict[str, Any]:
    """Empty unless it is a TOML file within the limits."""
    with suppress(OSError, ValueError, InputError):
        if file.is_file() and file.stat().st_size <= _MOST_BYTES:
            return parse_toml(decode_text(file, file.read_bytes()))
    return {}
