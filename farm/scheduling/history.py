"""What earlier runs of a project teach the scheduler, and what this run adds."""

import statistics
from collections.abc import Iterable

from farm.model.plan import BUILD, CellPlan
from farm.model.records import CellHistory, CellRecord, History, PastBuild

_KEPT_BUILDS = 20


def estimate(history: History, cell: str) -> float | None:
    """The seconds that the cell's build is likely to take."""
    builds = history.cells[cell].builds[-5:] if cell in history.cells else []
    return statistics.median(build.seconds for build in builds) if builds else None


def learn(history: History, run: str, built: Iterable[tuple[CellPlan, CellRecord]]) -> History:
    changed = dict(history.cells)
    for plan, record in built:
        past = changed.get(plan.id) or CellHistory()
        update: dict[str, object] = {"key_parts": plan.build.job.key_parts}
        if build := _build_of(record, run):
            update["builds"] = [*(b for b in past.builds if b.run != run), build][-_KEPT_BUILDS:]
        changed[plan.id] = past.model_copy(update=update)
    return history.model_copy(update={"cells": changed})


def _build_of(record: CellRecord, run: str) -> PastBuild | None:
    for span in record.spans:
        if span.stage == BUILD and span.outcome == "passed" and span.ended:
            asked = record.cache.hits + record.cache.misses
            rate = round(record.cache.hits / asked, 3) if asked else None
            return PastBuild(run=run, seconds=round(span.ended - span.started, 1), hit_rate=rate)
    return None
