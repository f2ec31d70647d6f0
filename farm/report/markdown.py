"""A run as a job summary in Markdown."""

import re

from farm.files import REPORT_MARK
from farm.model.records import RunRecord
from farm.report.figures import headline
from farm.report.text import duration, printable

_MOST_ROWS = 500


def markdown(run: RunRecord, location: str) -> str:
    lines = [REPORT_MARK, f"### {_literal(headline(run))}", ""]
    lines += ["| Cell | Status | Time | Tests | Wheels, or what went wrong |", "|---|---|---|---|---|"]
    for cell in sorted(run.cells, key=lambda cell: cell.status == "passed")[:_MOST_ROWS]:
        took = "reused" if cell.reused and not cell.spans else duration(cell.seconds)
        outcome = cell.reason or " ".join(wheel.name for wheel in cell.wheels)
        lines.append(
            f"| {' | '.join(map(_literal, (cell.id, cell.status, took, cell.tests or '', outcome)))} |"
        )
    warnings = [f"- Warning for {_literal(c.id)}: {_literal(text)}" for c in run.cells for text in c.warnings]
    lines += ["", *warnings[:_MOST_ROWS]] if warnings else []
    return "\n".join([*lines, "", f"Wheels and logs: {_literal(location)}", "", ""])


def _literal(text: str) -> str:
    """A build's words must not become markup, links or mentions."""
    return re.sub(
        r"[][\\`*_<>|&~@#!:$]", lambda match: f"&#{ord(match[0])};", " ".join(printable(text).split())
    )
