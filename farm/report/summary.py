"""A run in a screenful: its cells, why some did not pass, and where the wheels are."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from farm.errors import FarmError
from farm.report.text import duration, printable, table
from farm.report.watch import cache_hits, seconds_so_far
from farm.store.records import CellRecord, RunRecord
from farm.store.runs import LOG, Runs, cell_key

_TAIL_LINES = 15
_TAIL_BYTES = 16 << 10
_MOST_EXPLAINED = 5


def tally(run: RunRecord) -> str:
    return ", ".join(f"{count} {status}" for status, count in Counter(c.status for c in run.cells).items())


def summary(run: RunRecord, runs: Runs) -> str:
    now = time.time()
    rows = [_row(cell, now) for cell in run.cells]
    parts = [table(("cell", "status", "time", "cache hits", "tests", "wheels"), rows)]
    troubled = [cell for cell in run.cells if cell.status in ("failed", "error")]
    for number, cell in enumerate(troubled):
        details = _details(run, cell, runs) if number < _MOST_EXPLAINED else ()
        parts.append("\n".join([f"{cell.id}: {cell.status}: {cell.reason}", *details]))
    noted: dict[str, list[str]] = {}
    for cell in run.cells:
        for note in cell.notes:
            noted.setdefault(note, []).append(cell.id)
    if noted:
        parts.append("\n".join(f"{_some(cells)}: {note}" for note, cells in noted.items()))
    parts.append("\n".join(_closing(run, runs, now)))
    return printable("\n\n".join(parts))


def _row(cell: CellRecord, now: float) -> tuple[str, ...]:
    status = f"{cell.status} ({cell.step})" if cell.status == "running" and cell.step else cell.status
    took = duration(seconds_so_far(cell, now)) if cell.spans else ""
    origin = "reused" if cell.reused else "shared" if cell.shared_from else cache_hits(cell)
    return cell.id, status, took, origin, cell.tests or "", " ".join(wheel.name for wheel in cell.wheels)


def _some(cells: list[str]) -> str:
    return cells[0] if len(cells) == 1 else f"{cells[0]} and {len(cells) - 1} more"


def _details(run: RunRecord, cell: CellRecord, runs: Runs) -> Iterator[str]:
    from farm.report.diagnosis import explain_failure

    key = cell_key(run.run, cell.id, LOG)
    with suppress(FarmError, OSError):
        if not cell.spans or not (log := runs.store.stat(key)):
            return
        end = b"".join(runs.store.open(key, max(0, log.size - _TAIL_BYTES)) or ())
        tail = [line[:300] for line in end.decode(errors="replace").splitlines()[-_TAIL_LINES:]]
        yield from (f"  | {line}" for line in tail)
        failure = explain_failure(runs.store.open(key, cell.spans[-1].log_start) or ())
        if failure and not any(failure.first_error[:200] in line for line in tail):
            yield f"  First error: {failure.first_error}"
        if failure and failure.cause:
            yield f"  Cause: {failure.cause}"
            yield f"  Next step: {failure.next_step}"
        yield f"  The whole log: farm logs {run.run} {cell.id}"
        yield f"  A shell there: farm shell {run.run} {cell.id}"


def _closing(run: RunRecord, runs: Runs, now: float) -> Iterator[str]:
    took = duration((run.ended or now) - run.started)
    cost = f", at a cost of {run.cost:.2f}" if run.cost else ""
    yield f"Run {run.run}: {run.status} ({tally(run)}) in {took}{cost}"
    if run.reason:
        yield f"Stopped early: {run.reason}. `farm resume {run.run}` does the rest."
    if run.source.get("dirty"):
        yield "The source had uncommitted changes, and they were built."
    yield f"Wheels and logs: {runs.store.location(f'runs/{run.run}')}"
    if any(cell.wheels for cell in run.cells):
        yield f"To copy them: farm fetch {run.run} -o wheelhouse"
