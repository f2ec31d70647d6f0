"""Which old wheel a new one is to be compared with. Names decide, so that no other is downloaded."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from farm.model.interpreter import Interpreter
from farm.wheels.changes.names import AnyPython, Wheel, pythons_for

Parts = frozenset[str]


@dataclass(frozen=True)
class Slot:
    """What one Python on one platform gets of one variant, before and after."""

    python: AnyPython
    platform: str
    old: Wheel | None
    new: Wheel | None


def best(wheels: Iterable[Wheel], python: AnyPython, platform: str) -> Wheel | None:
    """As an installer chooses, on the oldest system that has a choice."""
    fitting = [wheel for wheel in wheels if wheel.runs_on(platform) and wheel.serves(python)]
    return min(fitting, key=lambda wheel: _preference(wheel, python), default=None)


def nearest(wheels: Iterable[Wheel], python: Interpreter, platform: str) -> Wheel | None:
    """The platform's wheel for that Python, or else for the nearest. A pure one is the last resort."""

    def distance(wheel: Wheel) -> list[tuple[int, bool, int]]:
        if wheel.serves(python):
            return [(0, False, 0)]
        return sorted(
            (abs(each.minor - python.minor), each.kind != python.kind, each.minor)
            for each in wheel.interpreters
            if isinstance(each, Interpreter)
        )

    return min(
        (wheel for wheel in wheels if wheel.runs_on(platform) and distance(wheel)),
        key=lambda wheel: (wheel.is_pure, distance(wheel)[0], _preference(wheel, python)),
        default=None,
    )


def _preference(wheel: Wheel, python: AnyPython) -> tuple[bool, tuple[int, int], int, int, str]:
    return wheel.is_pure, wheel.glibc or (99, 0), wheel.rank(python) or 0, len(wheel.platforms), wheel.name


def of_variant(wheels: list[Wheel], variant: tuple[str, ...]) -> list[Wheel]:
    """Those that say the most of this variant and nothing else. Where there is no choice, all."""
    shared = _shared(wheel.variant for wheel in wheels)
    wanted, groups = _parts(variant) | shared, _grouped(wheels, lambda wheel: _parts(wheel.variant))
    closest = max((parts for parts in groups if parts <= wanted), key=len, default=None)
    return [] if closest is None else groups[closest]


def slots(old: list[Wheel], new: list[Wheel], chosen: Callable[[str], object]) -> Iterator[Slot]:
    """For the wheels of one project. `chosen` is a test for cell ids."""
    both = [*old, *new]
    others = sorted({each for wheel in both for each in wheel.interpreters if isinstance(each, str)})
    pythons: list[AnyPython] = [*pythons_for(both), *others]
    sides = _grouped(old, variant_key(old, new)), _grouped(new, variant_key(new, old))
    for platform in sorted({platform for wheel in both for platform in wheel.platforms}):
        for python in pythons:
            offered = [
                {parts: wheel for parts, group in side.items() if (wheel := best(group, python, platform))}
                for side in sides
            ]
            for pair in _by_variant(*offered):
                if any(wheel and chosen(_cell_id(wheel, python, platform)) for wheel in pair):
                    yield Slot(python, platform, *pair)


def variant_key(ours: list[Wheel], theirs: list[Wheel]) -> Callable[[Wheel], Parts]:
    """The words of a variant that count, when our wheels are set against theirs."""
    their_words = {word for wheel in theirs for word in _parts(wheel.variant)}
    # What all of ours have and none of theirs, such as a commit, tells nothing apart.
    noise = _shared(wheel.variant for wheel in ours) - their_words

    def key(wheel: Wheel) -> Parts:
        parts = _parts(wheel.variant) - noise
        names_none = not any(re.fullmatch(r"cpu|cu\d+", word) for word in _parts(wheel.variant))
        return parts | {"cpu"} if names_none and "cpu" in their_words else parts

    return key


def _by_variant(
    old: dict[Parts, Wheel], new: dict[Parts, Wheel]
) -> Iterator[tuple[Wheel | None, Wheel | None]]:
    """A variant that was split along a new axis, or merged, is paired with each of its parts."""
    pairs = [(parts, parts) for parts in old if parts in new]
    pairs += [(a, b) for a in old if a not in new for b in new if b not in old and (a < b or b < a)]
    yield from ((old[a], new[b]) for a, b in pairs)
    yield from ((wheel, None) for parts, wheel in old.items() if all(parts != a for a, _ in pairs))
    yield from ((None, wheel) for parts, wheel in new.items() if all(parts != b for _, b in pairs))


def _cell_id(wheel: Wheel, python: AnyPython, platform: str) -> str:
    tag = python if isinstance(python, str) else python.tag
    return "-".join([tag, *(wheel.variant or ["cpu"]), platform])


def _parts(variant: tuple[str, ...]) -> Parts:
    """The same words for a cell as for the local version that `farm publish` gives it."""
    return frozenset(re.findall("[a-z0-9]+", " ".join(variant).lower()))


def _shared(variants: Iterable[tuple[str, ...]]) -> Parts:
    return frozenset.intersection(*[_parts(variant) for variant in variants] or [frozenset()])


def _grouped(wheels: list[Wheel], key: Callable[[Wheel], Parts]) -> dict[Parts, list[Wheel]]:
    groups = defaultdict(list)
    for wheel in wheels:
        groups[key(wheel)].append(wheel)
    return groups
