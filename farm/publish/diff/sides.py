"""One side of `farm diff`: the wheels of a run, a file, a folder or a release on the package index."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from packaging.version import Version

from farm.errors import InputError
from farm.inputs.package_index import PackageIndex
from farm.model.records import RunRecord
from farm.store.finished import require_finished
from farm.store.runs import Runs, cell_key
from farm.wheels.changes import releases
from farm.wheels.changes.contents import Contents, read_contents
from farm.wheels.changes.names import Wheel

_FORMS = "Name a run, a wheel, a folder of wheels, or a release as NAME or NAME==VERSION."
_CELL = re.compile(r"cp3\d+t?-(cpu|cu\d+)-.+")


@dataclass
class Side:
    kind: Literal["run", "wheel", "folder", "release"]
    name: str
    wheels: list[Wheel]
    fetch: Callable[[list[Wheel]], list[Path]]
    if_damaged: str
    notes: list[str] = field(default_factory=list)

    def read(self, wheels: list[Wheel]) -> dict[Wheel, Contents]:
        paths = self.fetch(wheels)
        return {
            wheel: read_contents(path, self.if_damaged) for wheel, path in zip(wheels, paths, strict=True)
        }


def open_side(
    text: str,
    open_run: Callable[[str], tuple[RunRecord, Runs]],
    index: PackageIndex,
    scratch: Path,
) -> Side:
    path = Path(text)
    is_name = re.fullmatch(r"[A-Za-z0-9][\w.-]*", text, re.ASCII) and not text.endswith(".whl")
    # In a checkout, a project's name is often that of its package's folder too.
    is_path = text and path.exists() and not (is_name and (path / "__init__.py").exists())
    if text == "latest" or (not is_path and re.fullmatch(r"\d+(-\d*(-[0-9a-f]*)?)?", text)):
        return _run(*open_run(text), scratch)
    if is_path:
        return _folder(path) if path.is_dir() else _files("wheel", path, [_wheel(path)])
    if not is_name and not re.fullmatch(r"\s*[A-Za-z0-9][\w.-]*\s*==[^/]*", text, re.ASCII):
        raise InputError(f"There is no file or folder {text!r}.", _FORMS)
    try:
        wheels = releases.find_release("".join(text.split()).removesuffix("==latest"), index)
    except releases.NoRelease as error:
        raise InputError(error.message, _FORMS if is_name else error.next_step) from None
    name = releases.title(wheels[0])
    return Side("release", name, wheels, lambda some: releases.download(some, index), releases.DAMAGED)


def _run(record: RunRecord, runs: Runs, scratch: Path) -> Side:
    require_finished(record)
    wheels, keys, notes = dict[Wheel, None](), dict[str, str](), []
    for cell in record.cells:
        # Why a cell failed its gates is just what a comparison shows.
        files = cell.wheels or cell.held_wheels
        if cell.status != "passed":
            outcome = "its wheels are compared all the same" if files else "has no wheel"
            notes.append(f"{cell.id} of {record.run} did not pass, and {outcome}.")
        for file in files:
            wheels[Wheel.named(file.name, file.sha256, cell.id)] = None
            keys.setdefault(file.sha256, cell_key(record.run, cell.id, file.name))
    if not wheels:
        raise InputError(f"The run {record.run} has no wheels.", "Name another; `farm status` lists them.")

    def fetch(some: list[Wheel]) -> list[Path]:
        paths = [scratch / wheel.origin / wheel.name for wheel in some]
        for wheel, path in zip(some, paths, strict=True):
            if not path.exists():
                runs.download(keys[wheel.origin], wheel.origin, path)
        return paths

    return Side("run", record.run, list(wheels), fetch, "Submit again with --rebuild.", notes)


def _folder(folder: Path) -> Side:
    paths = [
        path
        for path in sorted(folder.rglob("*.whl"))
        if not path.is_dir() and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not (wheels := list(map(_wheel, paths))):
        raise InputError(f"The folder {folder} holds no wheels.", f"{_FORMS} NAME==latest is never a folder.")
    highest = {wheel.project: wheel.version.public for wheel in sorted(wheels, key=lambda each: each.version)}
    kept = [wheel for wheel in wheels if Version(wheel.version.public) == Version(highest[wheel.project])]
    side = _files("folder", folder, kept)
    for project in sorted({wheel.project for wheel in set(wheels) - set(kept)}):
        side.notes.append(f"{folder} has several versions of {project}, and {highest[project]} is compared.")
    return side


def _files(kind: Literal["wheel", "folder"], place: Path, wheels: list[Wheel]) -> Side:
    advice = "Download or build it again."
    return Side(kind, str(place), wheels, lambda some: [Path(wheel.origin) for wheel in some], advice)


def _wheel(path: Path) -> Wheel:
    """`farm fetch` names a wheel's folder after its cell, which tells the variant."""
    folder = path.absolute().parent.name
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file.", _FORMS)
    try:
        return Wheel.named(path.name, str(path), folder if _CELL.fullmatch(folder) else "")
    except ValueError:
        advice = "Give it back its name, NAME-VERSION-PYTHON-ABI-PLATFORM.whl."
        raise InputError(
            f"{path} is not named as a wheel.", advice if path.suffix == ".whl" else _FORMS
        ) from None
