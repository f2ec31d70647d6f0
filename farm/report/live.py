"""The part of the terminal that redraws itself: transfers, and the table of a run's cells."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self, TextIO

from rich import progress as bars
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from farm.progress import Display
from farm.text import printable

_COLOURS = {"passed": "green", "failed": "red", "error": "red", "cancelled": "yellow", "pending": "dim"}


class LiveDisplay(Display):
    def __init__(self, stream: TextIO) -> None:
        self._console = Console(file=stream)
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.DownloadColumn(binary_units=True),
            bars.TimeRemainingColumn(),
            console=self._console,
        )
        self._table: tuple[Sequence[str], Sequence[Sequence[str]]] | None = None
        self._live = Live(
            console=self._console,
            get_renderable=self._draw,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def note(self, text: str) -> None:
        self._console.print(Text(printable(text)), soft_wrap=True)

    def warn(self, text: str) -> None:
        self._console.print(Text.assemble(("warning: ", "yellow"), printable(text)), soft_wrap=True)

    @contextmanager
    def transfer(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        task = self._bars.add_task(printable(label), total=total)
        try:
            yield lambda count: self._bars.advance(task, count)
        finally:
            self._bars.remove_task(task)

    def show_table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> bool:
        self._table = header, list(rows)
        return True

    def _draw(self) -> RenderableType:
        if not self._table:
            return self._bars
        header, rows = self._table
        room = max(1, self._console.height - len(self._bars.tasks) - 3)
        grid = Table(box=None, pad_edge=False)
        for name in header:
            grid.add_column(name, no_wrap=True)
        for row in rows[:room]:
            grid.add_row(*(Text(printable(value), _COLOURS.get(value, "")) for value in row))
        more = [Text(f"and {len(rows) - room} more")] if len(rows) > room else []
        return Group(grid, *more, self._bars)
