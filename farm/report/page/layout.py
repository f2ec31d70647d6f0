"""Where things go in the page's two charts."""

from collections.abc import Iterator

from farm.model.plan import BUILD
from farm.model.records import CellRecord, MachineRecord, RunRecord, Span

# Colour alone would not tell everyone.
SIGNS = {"passed": "✓", "failed": "✕", "error": "!", "cancelled": "○", "running": "►", "pending": "·"}
_ROOMY_CELLS, _ROOMY_LANES = 40, 16
_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 28800, 86400)
_MOST_TICKS = 8
# A bar narrower than this share of the width has no room for a name.
_NAMED_FROM = 0.08


class Grid:
    """A column for each Python. Large matrices fall into blocks, one for each platform and accelerator."""

    def __init__(self, cells: list[CellRecord], has_slowdowns: bool) -> None:
        self.pythons = list(dict.fromkeys(cell.values.get("python", "") for cell in cells))
        self.is_dense = len(cells) > _ROOMY_CELLS
        axes = list(dict.fromkeys(axis for cell in cells for axis in cell.values if axis != "python"))
        outer = [a for a in ("platform", "accelerator") if self.is_dense and a in axes and len(axes) > 2]
        blocks: dict[str, dict[str, dict[str, list[CellRecord]]]] = {}
        for cell in cells:
            block = blocks.setdefault(" · ".join(cell.values.get(axis, "") for axis in outer), {})
            row = " · ".join(filter(None, (cell.values.get(axis) for axis in axes if axis not in outer)))
            block.setdefault(row, {}).setdefault(cell.values.get("python", ""), []).append(cell)
        self.blocks = sorted(blocks.items(), key=lambda block: block[0].partition(" ")[0])
        present = {cell.status for cell in cells}
        legend = [f"{sign} {status}" for status, sign in SIGNS.items() if status in present]
        self.legend = "   ".join(legend + ["▲ much slower than usual"] * has_slowdowns)


class Timeline:
    """When each machine was held, and what ran on it. It gets as many lanes as it had jobs at once."""

    def __init__(self, run: RunRecord, now: float) -> None:
        self.now, self._start, self._length = now, run.started, max(now - run.started, 0.001)
        self.machines = {machine.name: machine for machine in run.machines}
        self.lanes: dict[str, list[list[tuple[CellRecord, Span]]]] = {}
        jobs = [(cell, span) for cell in run.cells for span in cell.spans]
        for cell, span in sorted(jobs, key=lambda job: job[1].started):
            lanes = self.lanes.setdefault(span.machine, [])
            free = [lane for lane in lanes if (lane[-1][1].ended or now) <= span.started]
            # A test reads best right after its build.
            lane = next((lane for lane in free if lane[-1][0] is cell), free[0] if free else None)
            if lane is None:
                lanes.append(lane := [])
            lane.append((cell, span))
        self.names = list({**self.machines, **self.lanes})
        self.is_dense = sum(map(len, self.lanes.values())) > _ROOMY_LANES

    def ticks(self) -> Iterator[tuple[str, float]]:
        """The label of each, and its place as a share of the width."""
        length = self._length
        step = next((tick for tick in _TICKS if length / tick <= _MOST_TICKS), length / _MOST_TICKS)
        for seconds in (number * step for number in range(int(0.97 * length / step) + 1)):
            parts = {"h": int(seconds // 3600), "m": int(seconds % 3600 // 60), "s": int(seconds % 60)}
            yield "".join(f"{count}{unit}" for unit, count in parts.items() if count) or "0", seconds / length

    def place(self, start: float, end: float | None) -> str:
        left, width = (start - self._start) / self._length, ((end or self.now) - start) / self._length
        return f"left:{left:.2%};width:{width:.2%}"

    def has_room_for_a_name(self, seconds: float) -> bool:
        return not self.is_dense and seconds >= _NAMED_FROM * self._length

    def kind(self, span: Span) -> str:
        kinds = {"passed": "build" if span.stage == BUILD else "test", "failed": "failed", None: "running"}
        return kinds.get(span.outcome, "lost")

    def about(self, machine: MachineRecord) -> str:
        cost = f"cost {machine.cost(self.now):,.2f}" if machine.hourly_price else ""
        return ", ".join(filter(None, (cost, machine.description)))
