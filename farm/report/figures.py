"""Figures of a cell that several views show."""

from farm.store.records import CellRecord


def cache_hits(cell: CellRecord) -> str:
    asked = cell.cache.hits + cell.cache.misses
    return f"{cell.cache.hits}/{asked}" if asked else ""


def seconds_so_far(cell: CellRecord, now: float) -> float:
    running = cell.status == "running" and cell.spans and not cell.spans[-1].ended
    return cell.seconds + (now - cell.spans[-1].started if running else 0)
