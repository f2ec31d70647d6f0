"""Figures of a cell or a run that several views show."""

from collections import Counter

from farm.model.records import CellRecord, RunRecord


def cache_hits(cell: CellRecord) -> str:
    asked = cell.cache.hits + cell.cache.misses
    return f"{cell.cache.hits}/{asked}" if asked else ""


def seconds_so_far(cell: CellRecord, now: float) -> float:
    running = cell.status == "running" and cell.spans and not cell.spans[-1].ended
    return cell.seconds + (now - cell.spans[-1].started if running else 0)


def tally(run: RunRecord) -> str:
    return ", ".join(f"{count} {status}" for status, count in Counter(c.status for c in run.cells).items())


def headline(run: RunRecord) -> str:
    return f"{run.project}: run {run.run} {run.status} ({tally(run)})"
