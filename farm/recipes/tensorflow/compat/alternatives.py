"""The nearest combinations that work, found by trying the tables' values against the checks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from farm.recipes.tensorflow.compat.checks import CHECKS, PROGRAMS, Check, Combination
from farm.recipes.tensorflow.compat.tables import (
    all_msvc_versions,
    all_tested_builds,
    capability,
    describe_msvc,
    dotted,
    limits,
    msc_versions,
    parse,
    pinned_bazel,
    series,
)

# How many values of one field are followed up with changes to others. It bounds the search.
_BRANCHES = 3


def advice_for(given: Combination, check: Check) -> str:
    options = [_describe(given, found, field) for field, found in alternatives(given, check).items()]
    if not options:
        return (
            "Use the tested versions, or build a small canary target first to see early whether these work."
        )
    return f"Use {'; or '.join(options)}."


def alternatives(given: Combination, check: Check) -> dict[str, Combination]:
    """At most one for each of the check's fields. After a refusal, nothing in them is refused."""
    refusals = _refusals(given)
    tolerated = frozenset() if check in refusals else frozenset(refusals)
    found = {
        field: way for field in check.fields if (way := _change(given, check, field, frozenset(), tolerated))
    }
    # When much is wrong, this check's fields can be settled only after the others.
    if not found and check in refusals and (way := _mend(given, frozenset(), tolerated)):
        return {min(_changes(given, way), key=lambda field: (field not in check.fields, field)): way}
    changes = {field: _changes(given, way).items() for field, way in found.items()}
    return {
        field: way
        for field, way in found.items()
        if not any(other < changes[field] for other in changes.values())
    }


def _changes(given: Combination, found: Combination) -> dict[str, object]:
    return {field: value for field, value in vars(found).items() if value != getattr(given, field)}


@lru_cache(maxsize=4096)
def _refusals(given: Combination) -> tuple[Check, ...]:
    return tuple(check for check in CHECKS if (problem := check.judge(given)) and problem.refused)


def _change(
    given: Combination, check: Check, field: str, settled: frozenset[str], tolerated: frozenset[Check]
) -> Combination | None:
    """Satisfy the check through this field, and then mend what else is refused through the others."""
    cures = (trial for trial in _trials(given, field, settled) if _satisfies(trial, check))
    untested = (
        trial
        for trial in _trials(given, field, settled)
        if check in _refusals(given) and (problem := check.judge(trial)) and not problem.refused
    )
    for cure in islice(chain(cures, untested), _BRANCHES):
        if mended := _mend(cure, settled | {field}, tolerated):
            return mended
    return None


def _satisfies(trial: Combination, check: Check) -> bool:
    """A year of Visual Studio is advised only if its oldest update would do as well."""
    if check.judge(trial):
        return False
    return not (trial.msvc and check.judge(replace(trial, msvc=str(msc_versions(trial.msvc)[0]))))


def _mend(given: Combination, settled: frozenset[str], tolerated: frozenset[Check]) -> Combination | None:
    check = next((each for each in _refusals(given) if each not in tolerated), None)
    if check is None:
        return given
    found = (
        _change(given, check, field, settled, tolerated) for field in check.fields if field not in settled
    )
    return next(filter(None, found), None)


def _trials(given: Combination, field: str, settled: frozenset[str]) -> Iterator[Combination]:
    """The combination with each other value of the field, the nearest first."""
    if field == "os":
        yield replace(given, os="linux")
    elif field == "strong_inline":
        yield replace(given, strong_inline=False)
    elif field == "capabilities":
        yield replace(given, capabilities=_nearest_capabilities(given))
    elif current := getattr(given, field):
        pin = pinned_bazel(given.bazelversion or "") if field == "bazel" else None
        for value in [dotted(pin)] if pin else _nearest_values(field, current):
            change: dict[str, Any] = {field: value}
            if field == "tensorflow":  # Another release comes with a .bazelversion of its own.
                change["bazelversion"] = None
            yield replace(given, **change)
        if field == "cuda" and _lacks_cuda(given) and not settled & {"cudnn", "capabilities"}:
            yield replace(given, cuda=None, cudnn=None, capabilities=())


def _lacks_cuda(given: Combination) -> bool:
    return any(check.name == "tensorflow-windows-cuda" for check in _refusals(given))


@lru_cache(maxsize=256)
def _nearest_values(field: str, current: str) -> list[str]:
    if field == "msvc":
        now = msc_versions(current)
        # The sort is stable, so a whole year comes before its equally near update.
        return sorted(
            all_msvc_versions(),
            key=lambda text: min(abs(new - old) for new in msc_versions(text) for old in now),
        )
    return sorted(sorted(_values(field), key=parse), key=lambda text: _distance(text, current))


def _values(field: str) -> set[str]:
    rows, toolkits = all_tested_builds(), limits().toolkits.values()
    match field:
        case "cuda":
            return {dotted(series(toolkit.version)) for toolkit in toolkits}
        case "gcc":
            return {str(major) for major in range(4, max(toolkit.newest_gcc for toolkit in toolkits) + 1)}
        case "tensorflow":
            return {dotted(series(row.tensorflow)) for row in rows}
        case "python":
            return {end for row in rows for end in (row.python_min, row.python_max)}
        case "bazel":
            return {end for row in rows for end in row.bazel.split("-")}
        case _:
            return {row.cudnn for row in rows if row.cudnn}


def _distance(one: str, other: str) -> int:
    (major, minor), (other_major, other_minor) = series(one), series(other)
    return abs((major - other_major) * 100 + minor - other_minor)


def _nearest_capabilities(given: Combination) -> tuple[str, ...]:
    cuda = series(given.cuda or "0")
    usable = [name for name, toolkits in limits().capabilities.items() if cuda in toolkits]
    nearest = (min(usable, key=lambda name: _distance(name, capability(old))) for old in given.capabilities)
    return tuple(dict.fromkeys(nearest))


def _describe(given: Combination, found: Combination, leading: str) -> str:
    changed = _changes(given, found)
    words = {
        field: f"{name} {getattr(found, field)}" for field, name in PROGRAMS.items() if getattr(found, field)
    }
    words["os"] = "Linux (WSL 2 counts)"
    words["strong_inline"] = "a build with strong inlining off"
    words.setdefault("cuda", "a CPU build")
    if found.msvc:
        words["msvc"] = describe_msvc(found.msvc)
    if found.capabilities:
        words["capabilities"] = f"compute capability {_listed(list(found.capabilities))}"
    others = [text for field, text in words.items() if field in changed and field != leading]
    return f"{words[leading]} with {_listed(others)}" if others else words[leading]


def _listed(items: list[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]
