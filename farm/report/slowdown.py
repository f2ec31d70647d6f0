"""Find out whether a cell has become much slower than its earlier builds, and where."""

import statistics
from collections.abc import Iterator, Mapping
from contextlib import suppress

from farm.model.records import CellHistory, CellRecord, PastBuild, Record, RunRecord
from farm.report.text import duration, printable
from farm.store.runs import Damaged, Runs, cell_key

PROFILE = "bazel.profile.gz"
_COMPARED_BUILDS = 5
_MUCH_SLOWER = 1.5
# Loading an image or sharing a busy machine accounts for less than this.
_NOTICEABLE_SECONDS = 20.0
_MOST_GROWN = 5
_MOST_ACTIONS = 50_000
_FALLEN_HIT_RATE = 0.1


class Growth(Record):
    name: str
    before: float
    after: float


class Slowdown(Record):
    seconds: float
    usual: float
    """The median of the builds before."""
    against: str
    """The run that the rest compares with: the latest that took no longer than usual."""
    changed: list[str] | None = None
    """The parts of the key that differ. None if that run is no longer stored."""
    hit_rates: tuple[float, float] | None = None
    """Before and after, if the cache helped much less."""
    grown: list[Growth] = []
    """Bazel's actions or, without profiles, the job's steps."""

    def sentences(self) -> Iterator[str]:
        yield f"Its build took {duration(self.seconds)}, where {duration(self.usual)} is usual."
        if self.changed:
            yield f"Changed in its key since run {self.against}: {', '.join(self.changed)}."
        elif self.changed is not None:
            yield f"Its key is that of run {self.against}, so look at the machine and the cache."
        if self.hit_rates:
            yield f"Cache hits fell from {self.hit_rates[0]:.0%} to {self.hit_rates[1]:.0%}."


def slowdown(run: RunRecord, cell: CellRecord, past: CellHistory, runs: Runs) -> Slowdown | None:
    this = next((build for build in past.builds if build.run == run.run), None)
    earlier = [build for build in past.builds if build.run < run.run][-_COMPARED_BUILDS:]
    if not (this and earlier):
        return None
    usual = statistics.median(build.seconds for build in earlier)
    if this.seconds < max(_MUCH_SLOWER * usual, usual + _NOTICEABLE_SECONDS):
        return None
    then = next(build for build in reversed(earlier) if build.seconds <= usual)
    changed, grown = None, []
    with suppress(Damaged):
        results = [runs.cell_result(name, cell.id) for name in (then.run, run.run)]
        if results[0] and results[1]:
            changed = results[1].job.changed_parts(results[0].job.key_parts)
        grown = _grown(run, cell, then, runs)
    rates = then.hit_rate or 0, this.hit_rate or 0
    return Slowdown(
        seconds=this.seconds,
        usual=usual,
        against=then.run,
        changed=changed,
        hit_rates=rates if rates[0] - rates[1] >= _FALLEN_HIT_RATE else None,
        grown=grown,
    )


def _grown(run: RunRecord, cell: CellRecord, then: PastBuild, runs: Runs) -> list[Growth]:
    before, after = (_actions(runs, name, cell.id) for name in (then.run, run.run))
    if not (before and after):
        if not (earlier := runs.cell(then.run, cell.id)):
            return []
        before, after = (
            {f"the step {step}": seconds for step, seconds in record.step_seconds.items()}
            for record in (earlier, cell)
        )
    growths = sorted(((seconds - before.get(name, 0), name) for name, seconds in after.items()), reverse=True)
    return [
        Growth(name=printable(name), before=before.get(name, 0), after=after[name])
        for growth, name in growths[:_MOST_GROWN]
        if growth >= 1
    ]


def _actions(runs: Runs, run: str, cell: str) -> Mapping[str, float]:
    from farm.report.diagnosis.timings import from_profile

    # Of actions with one name, the longest comes last and stays.
    return dict(
        reversed(from_profile(runs.store.open(cell_key(run, cell, PROFILE)) or (), _MOST_ACTIONS).slowest)
    )
