"""When each machine was held, and what ran on it."""

from farm.model.plan import BUILD
from farm.model.records import CellRecord, MachineRecord, RunRecord, Span
from farm.report.page.markup import Html, first_few, section, tag
from farm.report.text import duration

_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 28800, 86400)
_MOST_TICKS = 8
_ROOMY_LANES = 16
_OPEN_MACHINES = 40
# A bar narrower than this share of the width has no room for a name.
_NAMED_FROM = 0.08

Lane = list[tuple[CellRecord, Span]]


def timeline(run: RunRecord, now: float) -> Html | None:
    lanes = _lanes(run, now)
    if not lanes:
        return None
    length = max(now - run.started, 0.001)
    is_dense = sum(map(len, lanes.values())) > _ROOMY_LANES
    machines = {machine.name: machine for machine in run.machines}

    def place(start: float, end: float | None) -> str:
        return f"left:{(start - run.started) / length:.2%};width:{((end or now) - start) / length:.2%}"

    def job(cell: CellRecord, span: Span) -> Html:
        seconds = (span.ended or now) - span.started
        kind = {"passed": "build" if span.stage == BUILD else "test", "failed": "failed", None: "running"}
        return tag(
            f"a.job.{kind.get(span.outcome, 'lost')}",
            None if is_dense or seconds < _NAMED_FROM * length else cell.id,
            href=f"#{cell.id}",
            style=place(span.started, span.ended),
            title=f"{cell.id}: {span.stage}, {span.outcome or 'running'}, {duration(seconds)}",
        )

    def row(name: str) -> Html:
        machine = machines.get(name)
        held = tag("span.held", style=place(machine.requested, machine.released)) if machine else None
        jobs = (tag("div.lane", (job(*each) for each in lane)) for lane in lanes.get(name, [[]]))
        return tag("div.machine", _label(name, machine, now), tag("div.track", held, jobs))

    step = next((tick for tick in _TICKS if length / tick <= _MOST_TICKS), length / _MOST_TICKS)
    ticks = (
        tag("span", _moment(number * step), style=f"left:{number * step / length:.2%}")
        for number in range(int(0.97 * length / step) + 1)
    )
    kinds = {
        "build": "build",
        "test": "test",
        "failed": "failed",
        "lost": "lost or stopped",
        "held": "machine held",
    }
    return section(
        "Timeline",
        tag(
            f"div.timeline{'.dense' * is_dense}",
            tag("div.machine", tag("div"), tag("div.axis", ticks)),
            first_few(list(map(row, {**machines, **lanes})), _OPEN_MACHINES, "machines"),
            tag("p.legend", (tag("span", tag(f"i.{kind}"), words) for kind, words in kinds.items())),
        ),
    )


def _lanes(run: RunRecord, now: float) -> dict[str, list[Lane]]:
    """Each machine gets as many lanes as it had jobs at once."""
    machines: dict[str, list[Lane]] = {}
    jobs = [(cell, span) for cell in run.cells for span in cell.spans]
    for cell, span in sorted(jobs, key=lambda job: job[1].started):
        lanes = machines.setdefault(span.machine, [])
        free = [lane for lane in lanes if (lane[-1][1].ended or now) <= span.started]
        # A test reads best right after its build.
        lane = next((lane for lane in free if lane[-1][0] is cell), free[0] if free else None)
        if lane is None:
            lanes.append(lane := [])
        lane.append((cell, span))
    return machines


def _label(name: str, machine: MachineRecord | None, now: float) -> Html:
    if not machine:
        return tag("div.label", name)
    cost = f"cost {machine.cost(now):,.2f}" if machine.hourly_price else ""
    about = ", ".join(filter(None, (cost, machine.description)))
    return tag("div.label", tag("b", machine.pool), " ", tag("span.quiet", about), title=f"{name}: {about}")


def _moment(seconds: float) -> str:
    hours, minutes, rest = int(seconds // 3600), int(seconds % 3600 // 60), int(seconds % 60)
    return (
        "".join(f"{count}{unit}" for count, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if count)
        or "0"
    )
