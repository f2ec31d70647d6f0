"""The cells: as a grid for a glance, and as a table with all their figures."""

from collections.abc import Iterator

from farm.model.records import CellRecord, History, PastBuild, RunRecord, StoredFile
from farm.report.figures import cache_hits, seconds_so_far
from farm.report.page.links import Links
from farm.report.page.markup import Content, Html, bar, section, table, tag
from farm.report.review import Review
from farm.report.text import duration, size
from farm.store.runs import LOG

# Colour alone would not tell everyone.
_SIGNS = {"passed": "✓", "failed": "✕", "error": "!", "cancelled": "○", "running": "►", "pending": "·"}
_ROOMY = 40
_ROWS_PER_BLOCK = 25
_SHOWN_BUILDS = 12


def grid(run: RunRecord, found: Review, now: float) -> Html:
    """A column for each Python. Large matrices fall into blocks, one for each platform and accelerator."""
    pythons = list(dict.fromkeys(cell.values.get("python", "") for cell in run.cells))
    is_dense = len(run.cells) > _ROOMY
    axes = list(dict.fromkeys(axis for cell in run.cells for axis in cell.values if axis != "python"))
    outer = [axis for axis in ("platform", "accelerator") if is_dense and axis in axes and len(axes) > 2]
    blocks: dict[str, dict[str, dict[str, list[CellRecord]]]] = {}
    for cell in run.cells:
        block = " · ".join(cell.values.get(axis, "") for axis in outer)
        row = " · ".join(filter(None, (cell.values.get(axis) for axis in axes if axis not in outer)))
        blocks.setdefault(block, {}).setdefault(row, {}).setdefault(cell.values.get("python", ""), []).append(
            cell
        )

    def tile(cell: CellRecord) -> Html:
        words = _time_or_origin(cell, now)
        is_slower = cell.id in found.slowdowns
        return tag(
            f"a.tile.{cell.status}{'.slower' * is_slower}{'.reused' * cell.reused}",
            "▲" if is_slower and is_dense and cell.status == "passed" else _SIGNS[cell.status],
            None if is_dense else f" {words}{' ▲' * is_slower}",
            href=f"#{cell.id}",
            title=f"{cell.id}: {cell.status}, {words}",
        )

    def tables() -> Iterator[Html]:
        for title, rows in sorted(blocks.items(), key=lambda block: block[0].partition(" ")[0]):
            names = (tag("th", python if is_dense else f"Python {python}") for python in pythons)
            header = tag("caption", title) if title else None, tag("tr", tag("th"), names)
            lines = [
                tag("tr", tag("th", name), (tag("td", map(tile, row.get(python, ()))) for python in pythons))
                for name, row in rows.items()
            ]
            for first in range(0, len(lines), _ROWS_PER_BLOCK):
                yield tag("table", header, lines[first : first + _ROWS_PER_BLOCK])

    present = {cell.status for cell in run.cells}
    legend = [f"{sign} {status}" for status, sign in _SIGNS.items() if status in present]
    legend += ["▲ much slower than usual"] if found.slowdowns else []
    return section("Matrix", tag(f"div.grid{'.dense' * is_dense}", tables()), note="   ".join(legend))


def _time_or_origin(cell: CellRecord, now: float) -> str:
    if cell.spans:
        return duration(seconds_so_far(cell, now))
    return "reused" if cell.reused else "shared" if cell.shared_from else cell.status


def details(run: RunRecord, found: Review, history: History, links: Links, now: float) -> Html:
    def row(cell: CellRecord) -> Html:
        took, asked = _time_or_origin(cell, now), cell.cache.hits + cell.cache.misses
        builds = history.cells[cell.id].builds if cell.id in history.cells else []
        steps = ", ".join(f"{step} {duration(seconds)}" for step, seconds in cell.step_seconds.items())
        return tag(
            "tr",
            tag("td.cell", cell.id),
            tag("td", tag(f"span.word.{cell.status}", cell.status), _remarks(cell)),
            tag("td.number", None if took == cell.status else took, title=steps or None),
            tag("td", _last_builds(builds, run.run, cell.id in found.slowdowns)),
            tag("td.number", (cache_hits(cell), bar(cell.cache.hits / asked)) if asked else None),
            tag("td.number", size(cell.peak_memory) if cell.peak_memory else None),
            tag("td.files", _files(cell, links)),
            id=cell.id,
        )

    header = ("Cell", "Status", ">Time", "Last builds", ">Cache hits", ">Peak memory", "Files")
    return section("Cells", table(header, map(row, run.cells)))


def _remarks(cell: CellRecord) -> Content:
    remarks = (
        ["no tests" if cell.tests == "none" else f"tests {cell.tests}"]
        if cell.tests not in (None, "passed")
        else []
    )
    remarks += [f"{cell.attempts} attempts"] if cell.attempts > 1 else []
    remarks += [f"rebuild: {cell.verdict}"] if cell.verdict else []
    remarks += [f"wheels of {cell.shared_from}"] if cell.shared_from else []
    return [tag("small", remark) for remark in (*remarks, *cell.notes)]


def _last_builds(builds: list[PastBuild], run: str, is_slower: bool) -> Html | None:
    """Columns from zero, the oldest first. They are one element's background, to keep large pages quick."""
    shown = [build for build in builds if build.run <= run][-_SHOWN_BUILDS:]
    if not shown:
        return None
    longest = max(build.seconds for build in shown) or 1
    sizes = ",".join([f"5px {max(round(100 * build.seconds / longest), 6)}%" for build in shown])
    last = ("var(--slow)" if is_slower else "var(--now)") if shown[-1].run == run else "var(--past)"
    return tag(
        "span.builds",
        style=f"background-size:{sizes};background-image:{'var(--past),' * (len(shown) - 1)}{last}",
        title=", ".join([duration(build.seconds) for build in shown]),
    )


def _files(cell: CellRecord, links: Links) -> list[Html]:
    has_log = cell.status != "pending" and (cell.spans or cell.reason or cell.wheels)
    logs = [links.to(cell.id, LOG, "log")] if has_log else []
    logs += [links.to(cell.id, span.log, span.log) for span in cell.spans if span.log]
    return [*logs, *(links.to(cell.id, file.name, _short_name(file)) for file in cell.files)]


def _short_name(file: StoredFile) -> str:
    """A wheel's tags say what its row does, and its papers repeat its whole name."""
    if file.name.endswith(".whl"):
        return f"{'-'.join(file.name.split('-')[:2])} wheel ({size(file.size)})"
    return file.name.rpartition(".whl.")[2]
