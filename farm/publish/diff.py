"""`farm diff`: what changed between two runs, wheels, folders of wheels or releases."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from packaging.version import Version

from farm.config.matrix.selectors import selector
from farm.errors import InputError
from farm.inputs.package_index import PackageIndex
from farm.model.interpreter import CPYTHON, Interpreter
from farm.model.records import RunRecord
from farm.platforms import TARGETS
from farm.platforms.tags import in_short
from farm.store.runs import Runs, cell_key, require_finished
from farm.wheels.changes import releases
from farm.wheels.changes.compare import Change, Contents, compare, listing, read_contents
from farm.wheels.changes.names import (
    ANY,
    AnyPython,
    Slot,
    Wheel,
    in_words,
    nearest,
    pythons_for,
    slots,
    variant_key,
)

_FORMS = "Name a run, a wheel, a folder of wheels, or a release as NAME or NAME==VERSION."
_CELL = re.compile(r"cp3\d+t?-(cpu|cu\d+)-.+")
Pairs = list[tuple[Wheel, Wheel]]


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


@dataclass(frozen=True)
class Pair:
    old: Wheel
    new: Wheel
    changes: list[Change]


@dataclass(frozen=True)
class Diff:
    served: list[Change]
    """Projects, variants, platforms and Pythons that have gone or come."""
    pairs: list[Pair]
    not_compared: list[str]
    notes: list[str]

    @property
    def changes(self) -> list[Change]:
        return [*self.served, *(change for pair in self.pairs for change in pair.changes)]

    @property
    def falls_short(self) -> bool:
        return any(change.level == "short" for change in self.changes)


def diff_sides(old: Side, new: Side, only: Sequence[str] = ()) -> Diff:
    try:
        chosen = selector(only or ["*"])
    except ValueError as error:
        raise InputError(f"--only: {error}") from None
    foreign = _foreign(old, new), _foreign(new, old)
    before, after = (
        [w for w in s.wheels if w not in aside] for s, aside in zip((old, new), foreign, strict=True)
    )
    # One wheel stands for no release, so what it does not serve has not gone.
    is_partial = "wheel" in (old.kind, new.kind) and old.kind != new.kind
    projects = [(was, now, list(slots(was, now, chosen))) for was, now in _projects(before, after)]
    if only and not any(found for _, _, found in projects):
        advice = "Selectors match ids such as cp312-cpu-linux_x86_64, also for wheels that no run made."
        raise InputError(f"--only {' '.join(only)!r} matches no wheel.", advice)
    pairs = [pair for was, now, found in projects for pair in _pairs(was, now, found)]
    if old.kind == new.kind == "wheel":
        pairs = [(old.wheels[0], new.wheels[0])]
    if is_partial and not pairs:
        advice = "Name two wheels to compare them whatever they are for."
        raise InputError(
            f"{old.name} and {new.name} have no project, platform and variant in common.", advice
        )

    everything = [] if is_partial else [slot for _, _, found in projects for slot in found]
    olds = old.read(_to_read((pair[0] for pair in pairs), (slot.old for slot in everything if not slot.new)))
    news = new.read(_to_read((pair[1] for pair in pairs), (slot.new for slot in everything if not slot.old)))
    served = [
        change
        for was, now, found in ([] if is_partial else projects)
        for change in _served(was, now, found, olds, news, len(projects) > 1)
    ]
    notes = [*old.notes, *new.notes]
    for side, aside in zip((old, new), foreign, strict=True):
        if aside:
            kinds = listing({kind for wheel in aside for kind in _foreign_kinds(wheel)})
            count = f"{len(aside)} wheel{'s' * (len(aside) != 1)}"
            notes.append(f"Not compared: {count} of {side.name} that the farm cannot build ({kinds}).")
    first_choices = {slot.new for _, _, found in projects for slot in found}
    compared = [
        Pair(a, b, _changes(a, olds[a], b, news[b], is_spare=b not in first_choices and new.kind != "wheel"))
        for a, b in pairs
    ]
    return Diff(served, compared, sorted(wheel.name for aside in foreign for wheel in aside), notes)


def _changes(old: Wheel, before: Contents, new: Wheel, after: Contents, is_spare: bool) -> list[Change]:
    """A spare wheel, as for a newer glibc, has one beside it that serves the older systems."""
    changes = compare(old, before, new, after)
    return [change for change in changes if not (is_spare and change.kind in ("glibc", "tag"))]


def _foreign(side: Side, other: Side) -> set[Wheel]:
    """The wheels whose absence from the other side is no news, since the farm cannot build them."""
    if side.kind == "wheel" or not (other.kind == "run" or (other.kind, side.kind) == ("folder", "release")):
        return set()
    at_hand = {kind for wheel in other.wheels for kind in _foreign_kinds(wheel)}
    return {wheel for wheel in side.wheels if _foreign_kinds(wheel) - at_hand}


def _foreign_kinds(wheel: Wheel) -> set[str]:
    kinds = set()
    if not wheel.platforms & {ANY, *TARGETS}:
        kinds |= set(map(in_short, wheel.platforms))
    if not any(wheel.serves(python) for python in pythons_for([wheel]) if python.minor >= CPYTHON.first):
        kinds |= {"PyPy" if tag.interpreter.startswith("pp") else tag.interpreter for tag in wheel.tags}
    return kinds


def _projects(old: list[Wheel], new: list[Wheel]) -> list[tuple[list[Wheel], list[Wheel]]]:
    names = {wheel.project for wheel in old}, {wheel.project for wheel in new}
    # A nightly or a fork has another name than its model.
    if len(names[0]) == len(names[1]) == 1:
        return [(old, new)]
    return [
        ([wheel for wheel in old if wheel.project == name], [wheel for wheel in new if wheel.project == name])
        for name in sorted(names[0] | names[1])
    ]


def _pairs(old: list[Wheel], new: list[Wheel], found: list[Slot]) -> Pairs:
    pairs = dict.fromkeys((slot.old, slot.new) for slot in found if slot.old and slot.new)
    old_key, new_key = variant_key(old, new), variant_key(new, old)
    for slot in found:
        if not (slot.new and isinstance(slot.python, Interpreter)):
            continue
        # A wheel for a new Python, and one that is second choice, as for a newer glibc, are compared too.
        for wheel in new:
            is_here = slot.platform in wheel.platforms and wheel.serves(slot.python)
            if is_here and wheel.variant == slot.new.variant and all(wheel != b for _, b in pairs):
                similar = [each for each in old if old_key(each) <= new_key(wheel)]
                similar = [each for each in similar if old_key(each) == new_key(wheel)] or similar
                same_tags = [each for each in similar if each.tags == wheel.tags]
                if model := nearest(same_tags or similar, slot.python, slot.platform):
                    pairs[model, wheel] = None
    return list(pairs)


def _to_read(paired: Iterable[Wheel], alone: Iterable[Wheel | None]) -> list[Wheel]:
    """Which Pythons an abi3 or pure wheel serves also depends on its Requires-Python."""
    return list(dict.fromkeys([*paired, *(wheel for wheel in alone if wheel and wheel.is_open_ended)]))


def _served(
    old: list[Wheel],
    new: list[Wheel],
    found: list[Slot],
    olds: dict[Wheel, Contents],
    news: dict[Wheel, Contents],
    name_projects: bool,
) -> Iterator[Change]:
    known = pythons_for([*old, *new])
    name_variants = any(len({wheel.variant for wheel in side}) > 1 for side in (old, new))

    def place(wheel: Wheel, platform: str) -> str:
        where = "any platform" if platform == ANY else platform
        details = [wheel.project] * name_projects + ["-".join(wheel.variant)] * name_variants
        return f"{where} ({', '.join(filter(None, details))})" if any(details) else where

    gone = [(slot, slot.old) for slot in found if slot.old and not slot.new]
    for text, names in _places(gone, olds, known, place):
        yield Change("tag", "short", f"no longer served: {text}", gone=names)
    added = [(slot, slot.new) for slot in found if slot.new and not slot.old]
    for text, names in _places(added, news, known, place):
        yield Change("tag", "note", f"newly served: {text}", added=names)


def _places(
    alone: list[tuple[Slot, Wheel]],
    contents: dict[Wheel, Contents],
    known: list[Interpreter],
    place: Callable[[Wheel, str], str],
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """One text for each set of Pythons, and the wheels that it is about."""
    places: dict[str, dict[AnyPython, str]] = defaultdict(dict)
    for slot, wheel in alone:
        if wheel.is_open_ended and not contents[wheel].admits(slot.python):
            continue
        places[place(wheel, slot.platform)][slot.python] = wheel.name
    by_pythons: dict[str, list[str]] = defaultdict(list)
    for where, pythons in places.items():
        by_pythons[in_words(pythons, known)].append(where)
    for words, wheres in by_pythons.items():
        names = {name for where in wheres for name in places[where].values()}
        yield f"Python {words} on {', '.join(wheres)}", tuple(sorted(names))
