"""`farm diff`."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from farm.cli import output
from farm.cli.arguments import ConfigPath, Only
from farm.cli.output import AsJson, print_json, say
from farm.cli.stored import find_run, open_settings
from farm.config.settings import load_settings
from farm.errors import CheckFailed
from farm.inputs.package_index import PackageIndex
from farm.model.records import RunRecord
from farm.publish.diff import Diff, Pair, Side, diff_sides, open_side
from farm.store.runs import Runs
from farm.text import printable
from farm.wheels.changes.compare import Change
from farm.wheels.changes.names import Wheel

_SIDE = "A run, a wheel, a folder of wheels, or a release on the package index: NAME or NAME==VERSION."
_MOST_TITLES = 3
_LABELS = {"short": "falls short", "warning": "warning", "note": "note"}


def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help=_SIDE)],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The same.")],
    only: Only = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    def open_run(name: str) -> tuple[RunRecord, Runs]:
        runs = open_settings(config)[1]
        return find_run(runs, name), runs

    index = PackageIndex(load_settings(config).config.mirrors.pypi)
    with tempfile.TemporaryDirectory(prefix="farm-diff-") as scratch, output.showing_progress():
        before, after = (open_side(text, open_run, index, Path(scratch)) for text in (old, new))
        found = diff_sides(before, after, only or ())
    if as_json:
        print_json(_document(found, before, after))
    else:
        say(printable("\n".join(_lines(found, before, after))))
    if found.falls_short:
        raise typer.Exit(CheckFailed.exit_code)


def _document(found: Diff, old: Side, new: Side) -> dict[str, object]:
    return {
        "old": {"kind": old.kind, "name": old.name},
        "new": {"kind": new.kind, "name": new.name},
        "falls_short": found.falls_short,
        "served": list(map(asdict, found.served)),
        "pairs": [
            {
                "old": pair.old.name,
                "new": pair.new.name,
                "variant": "-".join(pair.new.variant or pair.old.variant),
                "changes": list(map(asdict, pair.changes)),
            }
            for pair in found.pairs
        ],
        "not_compared": found.not_compared,
        "notes": found.notes,
    }


def _lines(found: Diff, old: Side, new: Side) -> Iterator[str]:
    yield f"Old: {old.kind} {old.name}\nNew: {new.kind} {new.name}"
    if found.served:
        yield "\nPythons and platforms"
        yield from map(_line, found.served)
    # A release has dozens of wheels, and most changes are in all of them.
    having: dict[Change, list[Pair]] = defaultdict(list)
    for pair in found.pairs:
        for change in pair.changes:
            having[change].append(pair)
    groups: dict[str, list[Change]] = defaultdict(list)
    # No two sizes are equal, so each would get a title of its own.
    sizes = [(pair.new, change) for pair in found.pairs for change in pair.changes if change.kind == "size"]
    sizes = sizes if len(sizes) > _MOST_TITLES else []
    for change, pairs in having.items():
        if not (sizes and change.kind == "size"):
            groups[_title(pairs, len(found.pairs), old, new)].append(change)
    for title, changes in groups.items():
        yield f"\n{title}"
        yield from map(_line, changes)
    if sizes:
        yield "\nSizes"
        yield from (f"{_line(change)} ({_tag(wheel)}, {_place(wheel, new)})" for wheel, change in sizes)
    yield ""
    yield from found.notes
    count, levels = len(found.pairs), Counter(change.level for change in {*found.served, *having})
    sums = f"Falls short: {levels['short']}. Warnings: {levels['warning']}. Notes: {levels['note']}."
    yield f"{count} pair{'s' * (count != 1)} of wheels compared. {sums if levels else 'No changes found.'}"


def _line(change: Change) -> str:
    return f"  {_LABELS[change.level]:<11}  {change.text}"


def _title(pairs: list[Pair], total: int, old: Side, new: Side) -> str:
    if 1 < len(pairs) == total:
        return f"All {total} pairs"
    if len(pairs) <= _MOST_TITLES:
        return "\n".join(
            f"{pair.old.name}{_variant(pair.old, old)} -> {pair.new.name}{_variant(pair.new, new)}"
            for pair in pairs
        )
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for pair in pairs:
        places[_place(pair.new, new)][_tag(pair.new)] = None
    return "\n".join(f"{place}: {', '.join(tags)}" for place, tags in places.items())


def _tag(wheel: Wheel) -> str:
    python, abi = wheel.name.split("-")[-3:-1]
    return abi if abi.startswith(python) else f"{python}-{abi}"


def _place(wheel: Wheel, side: Side) -> str:
    project = f"{wheel.project} for " if any(each.project != wheel.project for each in side.wheels) else ""
    return project + " and ".join(sorted(wheel.platforms)) + _variant(wheel, side)


def _variant(wheel: Wheel, side: Side) -> str:
    has_others = any(each.variant != wheel.variant for each in side.wheels)
    return f" ({'-'.join(wheel.variant)})" if wheel.variant and has_others else ""
