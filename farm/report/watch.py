"""A run while it goes: a table on a terminal, and a line for each change elsewhere."""

import time
from collections.abc import Mapping

from farm.progress import Progress
from farm.report.text import duration
from farm.store.records import UNFINISHED, CellRecord, RunRecord

HEADER = ("cell", "status", "step", "progress", "cache hits", "time")
# CI services end a job that prints nothing for long.
_SIGN_OF_LIFE = 60.0


def cache_hits(cell: CellRecord) -> str:
    asked = cell.cache.hits + cell.cache.misses
    return f"{cell.cache.hits}/{asked}" if asked else ""


def seconds_so_far(cell: CellRecord, now: float) -> float:
    running = cell.status == "running" and cell.spans and not cell.spans[-1].ended
    return cell.seconds + (now - cell.spans[-1].started if running else 0)


class Watch:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._said: dict[str, tuple[object, float]] = {}

    def __call__(self, run: RunRecord) -> None:
        now = time.time()
        show_table = getattr(self._progress, "show_table", None)
        if not show_table:
            for cell in run.cells:
                self._line(cell, now)
            return
        order: Mapping[str, int] = {"running": 0, "failed": 1, "error": 1, "pending": 2}
        cells = run.cells if len(run.cells) <= 12 else sorted(run.cells, key=lambda c: order.get(c.status, 3))
        show_table(HEADER, [self._row(cell, now) for cell in cells])

    def _row(self, cell: CellRecord, now: float) -> tuple[str, ...]:
        took = duration(seconds_so_far(cell, now)) if cell.spans else ""
        return cell.id, cell.status, cell.step or "", cell.progress or "", cache_hits(cell), took

    def _line(self, cell: CellRecord, now: float) -> None:
        state = cell.status, cell.step
        before, when = self._said.get(cell.id, (None, now))
        is_news = state != before or (cell.status == "running" and now - when > _SIGN_OF_LIFE)
        if not is_news or cell.status == "pending" or cell.step == "waiting":
            return
        self._said[cell.id] = state, now
        took = duration(seconds_so_far(cell, now))
        if cell.status in UNFINISHED:
            self._progress.note(
                f"{cell.id}: {cell.step}{f' [{cell.progress}]' if cell.progress else ''} ({took})"
            )
        else:
            self._progress.note(
                f"{cell.id}: {cell.status} ({'reused' if cell.reused and not cell.spans else took})"
            )
