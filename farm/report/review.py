"""What logs, profiles and history say about a run. Reading them takes a while, so the outcome is stored."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict

from farm.errors import FarmError
from farm.model.plan import BUILD
from farm.model.records import CellRecord, Document, History, Record, RunRecord
from farm.report.slowdown import PROFILE, Slowdown, slowdown
from farm.report.text import printable
from farm.shorten import shortened
from farm.store.runs import LOG, Runs, cell_key

_EVENTS = "bazel.events.json"
_TAIL_LINES = 15
_LONGEST_LINE = 1000
_THREADS = 8


class Trouble(Record):
    """Why a cell did not pass, as far as its log shows."""

    tail: list[str]
    first_error: str | None = None
    context: list[str] = []
    kind: str | None = None
    cause: str | None = None
    next_step: str | None = None


class Pace(Record):
    """Where a Bazel build's time went."""

    elapsed: float
    critical_path: float | None = None
    slowest: list[tuple[str, float]] = []
    verdict: str | None = None
    advice: str = ""


class Review(Document):
    """Each table goes by the cell's id."""

    ended: float | None = None
    """The end of the run that this is about. `farm resume` gives a run a new one."""
    failures: dict[str, Trouble] = {}
    paces: dict[str, Pace] = {}
    slowdowns: dict[str, Slowdown] = {}

    def worst_slowdowns(self) -> list[tuple[str, Slowdown]]:
        return sorted(self.slowdowns.items(), key=lambda item: item[1].usual - item[1].seconds)

    def by_verdict(self) -> dict[str | None, list[tuple[str, Pace]]]:
        """The longest build comes first, and speaks for all that have its verdict."""
        groups: dict[str | None, list[tuple[str, Pace]]] = {}
        for cell, pace in sorted(self.paces.items(), key=lambda item: -item[1].elapsed):
            groups.setdefault(pace.verdict, []).append((cell, pace))
        return groups


def is_troubled(cell: CellRecord) -> bool:
    return cell.status in ("failed", "error")


def was_built(cell: CellRecord) -> bool:
    return any(span.stage == BUILD and span.outcome == "passed" for span in cell.spans)


def stored_review(run: RunRecord, runs: Runs) -> Review | None:
    with suppress(FarmError, OSError):
        stored = runs.read(_key(run), Review) if run.ended else None
        if stored and stored.ended == run.ended:
            return stored
    return None


def store_review(run: RunRecord, runs: Runs, found: Review) -> None:
    runs.write(_key(run), found)


def review(run: RunRecord, runs: Runs, history: History, cells: Sequence[CellRecord]) -> Review:
    """A file that cannot be read only leaves its part out."""
    failures: dict[str, Trouble] = {}
    paces: dict[str, Pace] = {}
    slowdowns: dict[str, Slowdown] = {}

    def look_at(cell: CellRecord) -> None:
        with suppress(FarmError, OSError):
            if is_troubled(cell) and (trouble := _trouble(run, cell, runs)):
                failures[cell.id] = trouble
            if was_built(cell) and (pace := _pace(run, cell, runs)):
                paces[cell.id] = pace
            if cell.id in history.cells and (slower := slowdown(run, cell, history.cells[cell.id], runs)):
                slowdowns[cell.id] = slower

    with ThreadPoolExecutor(_THREADS) as workers:
        list(workers.map(look_at, [cell for cell in cells if cell.spans]))
    return Review(ended=run.ended, failures=failures, paces=paces, slowdowns=slowdowns)


def _key(run: RunRecord) -> str:
    return f"runs/{run.run}/review.json"


def _trouble(run: RunRecord, cell: CellRecord, runs: Runs) -> Trouble | None:
    from farm.report.diagnosis import explain_failure

    if (end := runs.end_of_log(run.run, cell.id)) is None:
        return None
    tail = [shortened(printable(line), _LONGEST_LINE) for line in end.splitlines()[-_TAIL_LINES:]]
    last_attempt = runs.store.open(cell_key(run.run, cell.id, LOG), cell.spans[-1].log_start)
    failure = explain_failure(last_attempt or ())
    found = {name: value for name, value in asdict(failure).items() if name != "line"} if failure else {}
    return Trouble(tail=tail, **found)


def _pace(run: RunRecord, cell: CellRecord, runs: Runs) -> Pace | None:
    if not (cell.cache.bazel.hits or cell.cache.bazel.misses):
        return None
    from farm.report.diagnosis import explain_slowness

    log, events, profile = (runs.store.open(cell_key(run.run, cell.id, n)) for n in (LOG, _EVENTS, PROFILE))
    # The profile has the memory of the whole machine, which other cells may share.
    memory = (
        next(span.memory for span in reversed(cell.spans) if span.stage == BUILD)
        if cell.peak_memory
        else None
    )
    slowness = explain_slowness(
        None if events else log,
        events=events,
        profile=profile,
        peak_memory=cell.peak_memory or None,
        memory=memory,
    )
    return Pace(**{name: getattr(slowness, name) for name in Pace.model_fields}) if slowness else None
