"""What changed between two sets of wheels."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from farm.config.matrix.axes import PLATFORMS
from farm.config.matrix.selectors import selector
from farm.errors import InputError
from farm.publish.diff.sides import Side
from farm.wheels.changes.compare import Change, compare, listing
from farm.wheels.changes.contents import Contents
from farm.wheels.changes.names import ANY, Interpreter, Python, Wheel, in_words, pythons_for
from farm.wheels.changes.pairing import Slot, nearest, slots, variant_key

Pairs = list[tuple[Wheel, Wheel]]
_OLDEST_BUILT = 6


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


def diff(old: Side, new: Side, only: Sequence[str] = ()) -> Diff:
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
    if not wheel.platforms & {ANY, *PLATFORMS}:
        kinds |= {p.partition("_")[0] if p.startswith(("macosx", "musl")) else p for p in wheel.platforms}
    if not any(wheel.serves(python) for python in pythons_for([wheel]) if python.minor >= _OLDEST_BUILT):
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
        if not (slot.new and isinstance(slot.python, Python)):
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
    known: list[Python],
    place: Callable[[Wheel, str], str],
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """One text for each set of Pythons, and the wheels that it is about."""
    places: dict[str, dict[Interpreter, str]] = defaultdict(dict)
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
