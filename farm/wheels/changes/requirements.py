"""Whether requirements mean the same, however they are spelt.

Two are the same if they agree at every version and in every environment that either mentions, and between.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

_MOST_ENVIRONMENTS = 5000
_COMPARISON = re.compile(r'(\w+) (?:not in|in|[<>=!~]+) "([^"]*)"|"([^"]*)" (?:not in|in|[<>=!~]+) (\w+)')
# Variables that say one thing in several ways, and the values that go together.
_LINKED: dict[tuple[str, ...], list[tuple[str, ...]]] = {
    ("sys_platform", "platform_system", "os_name"): [
        ("linux", "Linux", "posix"),
        ("darwin", "Darwin", "posix"),
        ("win32", "Windows", "nt"),
    ],
    ("implementation_name", "platform_python_implementation"): [("cpython", "CPython"), ("pypy", "PyPy")],
}

Environment = dict[str, str]


def differing(old: Iterable[str], new: Iterable[str]) -> Iterator[tuple[list[str], list[str]]]:
    """For each project that is required in another way: the old lines and the new, less those in both."""
    before, after = _by_project(old), _by_project(new)
    for project in sorted(before.keys() | after.keys()):
        was, now = before[project], after[project]
        if set(was) != set(now) and not _same_requirements(was, now):
            yield [line for line in was if line not in now], [line for line in now if line not in was]


def same_versions(old: str, new: str) -> bool:
    try:
        return _same_sets(SpecifierSet(old), SpecifierSet(new))
    except ValueError:
        return old.split() == new.split()


def _by_project(lines: Iterable[str]) -> dict[str, list[str]]:
    projects: dict[str, list[str]] = defaultdict(list)
    for line in lines:
        name = canonicalize_name(re.split(r"[^\w.-]", line)[0])
        # Old releases have lines that today's rules refuse. Those are compared as text.
        with suppress(InvalidRequirement):
            line = str(Requirement(line))
        projects[name].append(line)
    return projects


def _same_requirements(old: list[str], new: list[str]) -> bool:
    try:
        sides = [[Requirement(line) for line in lines] for lines in (old, new)]
        environments = _environments(" ".join(str(each.marker or "") for side in sides for each in side))
        cases = {tuple(_applying(side, environment) for side in sides) for environment in environments}
    except (ValueError, KeyError):
        return False
    return bool(cases) and all(_same_demands(*case) for case in cases)


def _applying(requirements: list[Requirement], environment: Environment) -> tuple[Requirement, ...]:
    return tuple(each for each in requirements if not each.marker or each.marker.evaluate(environment))


def _same_demands(old: tuple[Requirement, ...], new: tuple[Requirement, ...]) -> bool:
    def besides_versions(side: tuple[Requirement, ...]) -> object:
        extras = {canonicalize_name(extra) for each in side for extra in each.extras}
        return extras, {each.url for each in side}

    versions = (",".join(str(each.specifier) for each in side) for side in (old, new))
    return besides_versions(old) == besides_versions(new) and same_versions(*versions)


def _same_sets(old: SpecifierSet, new: SpecifierSet) -> bool:
    probes = {Version("0")}
    for specifier in (*old, *new):
        try:
            version = Version(specifier.version.removesuffix(".*"))
        except InvalidVersion:
            return old == new
        probes.add(version)
        for release in (version.release, *_next_releases(version.release)):
            base = f"{version.epoch}!{'.'.join(map(str, release))}"
            probes |= {Version(base), Version(f"{base}.0.0.0.0.1")}
    return all(old.contains(each, True) == new.contains(each, True) for each in probes)


def _next_releases(release: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Where `~=` and `.*` end."""
    return [(*release[:place], number + 1) for place, number in enumerate(release)]


def _environments(markers: str) -> list[Environment]:
    """Empty if there are too many to try."""
    mentioned: dict[str, set[str]] = defaultdict(set)
    for name, value, first_value, last_name in _COMPARISON.findall(markers):
        text = value or first_value
        mentioned[name or last_name] |= {text, *text.replace(",", " ").split()}
    choices = [_pythons(mentioned.pop("python_version", set()) | mentioned.pop("python_full_version", set()))]
    for names, rows in _LINKED.items():
        if mentioned.keys() & names:
            usual = [dict(zip(names, row, strict=True)) for row in rows]
            other = dict.fromkeys(names, "other")
            given = [(name, value) for name in names for value in mentioned.pop(name, ())]
            rare = [other | {name: value} for name, value in given if all(e[name] != value for e in usual)]
            choices.append([*usual, *rare, other])
    for name, values in mentioned.items():
        others = {""} if name == "extra" else {"0", "99999"}
        choices.append([{name: value} for value in values | others])
    if math.prod(map(len, choices)) > _MOST_ENVIRONMENTS:
        return []
    return [dict(item for part in parts for item in part.items()) for parts in itertools.product(*choices)]


def _pythons(mentioned: set[str]) -> list[Environment]:
    releases: set[tuple[int, ...]] = {(2, 0, 0)}
    for text in mentioned:
        if match := re.match(r"(\d+)(?:\.(\d+))?(?:\.(\d+))?", text):
            release = tuple(int(part or 0) for part in match.groups())
            releases |= {release, *((*each, 0, 0)[:3] for each in _next_releases(release))}
    return [
        {"python_version": f"{major}.{minor}", "python_full_version": f"{major}.{minor}.{patch}"}
        for major, minor, patch in releases
    ]
