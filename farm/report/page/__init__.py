"""A run as one HTML page, which loads nothing and has no script."""

import time
from pathlib import Path

from farm.files import REPORT_MARK
from farm.model.records import History, RunRecord
from farm.report.figures import seconds_so_far
from farm.report.page import cells, findings, timeline
from farm.report.page.links import Links
from farm.report.page.markup import Html, tag
from farm.report.review import Review
from farm.report.text import duration

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def page(run: RunRecord, found: Review, history: History, links: Links) -> bytes:
    now = run.ended or run.updated
    style = Html((Path(__file__).parent / "style.css").read_text(encoding="utf-8"))
    head = tag(
        "head", _HEAD, tag("title", f"{run.project}: {run.status}, run {run.run}"), tag("style", style)
    )
    body = tag(
        "body",
        _heading(run),
        _totals(run, now),
        cells.grid(run, found, now),
        findings.failures(run, found, links),
        findings.warnings(run),
        findings.slowdowns(found),
        timeline.timeline(run, now),
        findings.verdicts(found),
        findings.slowest_actions(found),
        cells.details(run, found, history, links, now),
    )
    return f"<!doctype html>\n{REPORT_MARK}\n{tag('html', head, body, lang='en')}\n".encode(errors="replace")


def _heading(run: RunRecord) -> Html:
    source = run.source
    facts = [f"Run {run.run}", time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(run.started))]
    facts += [f"{name} {str(source[name])[:12]}" for name in ("commit", "digest") if source.get(name)][:1]
    facts += ["with uncommitted changes"] if source.get("dirty") else []
    return tag(
        "header",
        tag("h1", run.project, tag(f"span.badge.{run.status}", run.status)),
        tag("p.quiet", " · ".join(facts)),
        tag("p", f"Stopped early: {run.reason}.") if run.reason else None,
    )


def _totals(run: RunRecord, now: float) -> Html:
    def total(label: str, figure: str, note: str) -> Html:
        return tag("div", tag("dt", label), tag("dd", figure), tag("dd.quiet", note))

    statuses = [cell.status for cell in run.cells]
    others = [f"{statuses.count(status)} {status}" for status in sorted(set(statuses) - {"passed"})]
    reused = sum(cell.reused for cell in run.cells)
    hits = sum(cell.cache.hits for cell in run.cells)
    asked = hits + sum(cell.cache.misses for cell in run.cells)
    worked = sum(seconds_so_far(cell, now) for cell in run.cells)
    paid = sum((machine.released or now) - machine.requested for machine in run.machines)
    count = len(run.machines)
    return tag(
        "dl.totals",
        total(
            "Cells passed",
            f"{statuses.count('passed'):,} of {len(statuses):,}",
            ", ".join([*others, f"{reused or 'none'} reused"]),
        ),
        total("Elapsed", duration(now - run.started), f"{duration(worked)} of building and testing"),
        total(
            "Cache hits",
            f"{hits / asked:.0%}" if asked else "none",
            f"{hits:,} of {asked:,} lookups" if asked else "nothing asked the cache",
        ),
        total(
            "Cost",
            f"{run.cost:,.2f}",
            f"{duration(paid)} on {count} machine{'s' * (count != 1)}" if count else "no machine was needed",
        ),
    )
