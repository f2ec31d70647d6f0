"""A run while it goes: a table on a terminal, and a line for each change elsewhere."""

import time
from collections.abc import Mapping

from farm import progress
from farm.errors import FarmError, ignoring
from farm.model.plan import BUILD
from farm.model.records import UNFINISHED, CellRecord, History, RunRecord
from farm.report.text import cache_hits, duration, seconds_so_far
from farm.scheduling.history import estimate
from farm.store.runs import Runs

HEADER = ("cell", "status", "step", "progress", "cache hits", "time", "estimate")
# CI services end a job that prints nothing for long.
_SIGN_OF_LIFE = 60.0


def _has_to_build(cell: CellRecord) -> bool:
    return cell.status in UNFINISHED and not cell.held_wheels


class Watch:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._history: History | None = None
        self._said: dict[str, tuple[object, float]] = {}

    def __call__(self, run: RunRecord) -> None:
        now = time.time()
        if self._history is None and any(map(_has_to_build, run.cells)):
            self._history = History()
            with ignoring(FarmError, OSError):
                self._history = self._runs.history(run.project)
        order: Mapping[str, int] = {"running": 0, "failed": 1, "error": 1, "pending": 2}
        cells = run.cells if len(run.cells) <= 12 else sorted(run.cells, key=lambda c: order.get(c.status, 3))
        if not progress.show_table(HEADER, (self._row(cell, now) for cell in cells)):
            for cell in run.cells:
                self._line(cell, now)

    def _row(self, cell: CellRecord, now: float) -> tuple[str, ...]:
        took = duration(seconds_so_far(cell, now)) if cell.spans else ""
        doing = cell.step or "", cell.progress or ""
        return cell.id, cell.status, *doing, cache_hits(cell), took, self._estimate(cell, now)

    def _estimate(self, cell: CellRecord, now: float) -> str:
        """Bazel's own total keeps growing, so only earlier runs can tell how much is left."""
        if not (self._history and _has_to_build(cell)):
            return ""
        if (usual := estimate(self._history, cell.id)) is None:
            return ""
        span = cell.spans[-1] if cell.spans else None
        left = usual - (now - span.started if span and span.stage == BUILD and not span.ended else 0)
        return f"about {duration(left)} left" if left > 0 else f"past the usual {duration(usual)}"

    def _line(self, cell: CellRecord, now: float) -> None:
        state = cell.status, cell.step
        before, when = self._said.get(cell.id, (None, now))
        is_news = state != before or (cell.status == "running" and now - when > _SIGN_OF_LIFE)
        if not is_news or cell.status == "pending" or cell.step == "waiting":
            return
        self._said[cell.id] = state, now
        took = duration(seconds_so_far(cell, now))
        if cell.status in UNFINISHED:
            times = ", ".join(filter(None, (took, self._estimate(cell, now))))
            done = f" [{cell.progress}]" if cell.progress else ""
            progress.note(f"{cell.id}: {cell.step or cell.status}{done} ({times})")
        else:
            progress.note(
                f"{cell.id}: {cell.status} ({'reused' if cell.reused and not cell.spans else took})"
            )
