"""The parts of the page that say why: failures, warnings, slowdowns, verdicts and the slowest actions."""

from farm.model.records import CellRecord, RunRecord
from farm.report.page.links import Links
from farm.report.page.markup import Content, Html, bar, cell_link, first_few, section, table, tag
from farm.report.review import Pace, Review, Trouble, is_troubled
from farm.report.slowdown import Slowdown
from farm.report.text import duration
from farm.store.runs import LOG

_OPEN_CARDS = 5
_NAMED_CELLS = 6
_SLOWEST_ACTIONS = 8


def failures(run: RunRecord, found: Review, links: Links) -> Html | None:
    """Cells that failed in the same way share a card."""
    groups: dict[tuple[str, str | None], list[CellRecord]] = {}
    for cell in filter(is_troubled, run.cells):
        trouble = found.failures.get(cell.id)
        fault = (trouble and (trouble.cause or trouble.first_error)) or cell.reason
        groups.setdefault((cell.status, fault), []).append(cell)
    cards = [
        _failure(cells, found.failures.get(cells[0].id), links)
        for cells in sorted(groups.values(), key=len, reverse=True)
    ]
    return section("Failures", first_few(cards, _OPEN_CARDS, "kinds of failure")) if cards else None


def _failure(cells: list[CellRecord], trouble: Trouble | None, links: Links) -> Html:
    first = cells[0]
    logs = [tag("span.named", cell_link(cell.id), " ", links.to(cell.id, LOG, "log")) for cell in cells]
    shown: Content = None
    if trouble:
        lines = trouble.context or trouble.tail
        shown = tag(
            "pre", ((tag("mark", line) if line == trouble.first_error else line, "\n") for line in lines)
        )
    whose = "A fault of the machines, not of the build. " if first.status == "error" else ""
    has_cause = trouble and trouble.cause
    return tag(
        f"article.{first.status}",
        tag("h3", trouble.cause if trouble and trouble.cause else first.reason),
        tag("p", tag("b", "Next step: "), _with_code(trouble.next_step))
        if trouble and trouble.next_step
        else None,
        tag("p.quiet", whose, f"{first.id}: {first.reason}" if has_cause else None)
        if whose or has_cause
        else None,
        shown,
        tag("div.names", first_few(logs, _NAMED_CELLS, "cells")),
    )


def _with_code(text: str) -> Content:
    return [tag("code", part) if number % 2 else part for number, part in enumerate(text.split("`"))]


def warnings(run: RunRecord) -> Html | None:
    groups: dict[str, list[Html]] = {}
    for cell in run.cells:
        for text in cell.warnings:
            groups.setdefault(text, []).append(tag("span.named", cell_link(cell.id)))
    cards = [
        tag("article.slower", tag("p", text), tag("div.names", first_few(cells, _NAMED_CELLS, "cells")))
        for text, cells in groups.items()
    ]
    return section("Warnings", first_few(cards, _OPEN_CARDS, "warnings")) if cards else None


def slowdowns(found: Review) -> Html | None:
    cards = [_slowdown(cell, slower) for cell, slower in found.worst_slowdowns()]
    return section("Slower than before", first_few(cards, 3, "cells")) if cards else None


def _slowdown(cell: str, slower: Slowdown) -> Html:
    rows = [
        tag(
            "tr",
            tag("td.action", action.name),
            (tag("td.number", duration(s)) for s in (action.before, action.after)),
        )
        for action in slower.grown
    ]
    return tag(
        "article.slower",
        tag("h3", cell_link(cell)),
        tag("p", " ".join(slower.sentences())),
        table(("What grew", ">Before", ">Now"), rows) if rows else None,
    )


def verdicts(found: Review) -> Html | None:
    cards = [
        tag(
            "article",
            tag("h3", (verdict or "no verdict").capitalize()),
            tag("p", paces[0][1].advice),
            tag("div.paces", first_few([_pace(cell, pace) for cell, pace in paces], 4, "cells")),
        )
        for verdict, paces in sorted(found.by_verdict().items(), key=lambda item: item[0] is None)
    ]
    return (
        section("Verdicts", tag("div.cards", cards), note="the advice is for the first cell listed")
        if cards
        else None
    )


def _pace(cell: str, pace: Pace) -> Html:
    path = f", critical path {duration(pace.critical_path)}" if pace.critical_path else ""
    return tag("div", cell_link(cell), tag("span.quiet", duration(pace.elapsed), path))


def slowest_actions(found: Review) -> Html | None:
    """Each action once, in the cell where it took longest."""
    longest: dict[str, tuple[float, str]] = {}
    for cell, pace in found.paces.items():
        for name, seconds in pace.slowest:
            longest[name] = max(longest.get(name, (0, "")), (seconds, cell))
    ranked = sorted(longest.items(), key=lambda item: item[1], reverse=True)[:_SLOWEST_ACTIONS]
    if not ranked:
        return None
    most = ranked[0][1][0] or 1
    rows = (
        tag(
            "tr",
            tag("td.action", name),
            tag("td", cell_link(cell)),
            tag("td.number.wide", duration(seconds), bar(seconds / most)),
        )
        for name, (seconds, cell) in ranked
    )
    return section("Slowest actions", table(("Action", "Slowest in", ">Time"), rows))
