"""A run for other programs' eyes: a Markdown job summary, and a webhook's message."""

import re

from farm.errors import InfrastructureError
from farm.report.figures import tally
from farm.report.text import duration, printable
from farm.store.records import RunRecord

_MOST_ROWS = 500
_MOST_NAMED = 10


def headline(run: RunRecord) -> str:
    return f"{run.project}: run {run.run} {run.status} ({tally(run)})"


def markdown(run: RunRecord, location: str) -> str:
    lines = [
        f"### {_literal(headline(run))}",
        "",
        "| Cell | Status | Time | Tests | Wheels, or what went wrong |",
    ]
    lines.append("|---|---|---|---|---|")
    for cell in sorted(run.cells, key=lambda cell: cell.status == "passed")[:_MOST_ROWS]:
        took = "reused" if cell.reused and not cell.spans else duration(cell.seconds)
        outcome = cell.reason or " ".join(wheel.name for wheel in cell.wheels)
        lines.append(
            f"| {' | '.join(map(_literal, (cell.id, cell.status, took, cell.tests or '', outcome)))} |"
        )
    return "\n".join([*lines, "", f"Wheels and logs: {_literal(location)}", "", ""])


def _literal(text: str) -> str:
    """A build's words must not become markup, links or mentions."""
    return re.sub(
        r"[][\\`*_<>|&~@#!:$]", lambda match: f"&#{ord(match[0])};", " ".join(printable(text).split())
    )


def failure_message(run: RunRecord, location: str) -> dict[str, object]:
    troubled = [cell for cell in run.cells if cell.status != "passed"]
    lines = [headline(run), *(f"{cell.id}: {cell.reason or cell.status}" for cell in troubled[:_MOST_NAMED])]
    cells = [cell.model_dump(include={"id", "status", "reason"}) for cell in troubled]
    return message("\n".join([*lines, location]), run.status) | {"run": run.run, "cells": cells}


def message(text: str, status: str) -> dict[str, object]:
    # Chat services show `text`, and read these three characters as markup.
    shown = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return {"schema": 1, "text": shown, "status": status, "run": None, "cells": []}


def post(url: str, body: dict[str, object]) -> None:
    """The URL is a secret, so no message names it."""
    import requests
    from urllib3 import Retry

    retry = Retry(total=3, backoff_factor=0.5, status_forcelist=(429, 502, 503, 504), allowed_methods=None)
    try:
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
            code = session.post(url, json=body, timeout=20).status_code
    except (requests.RequestException, ValueError) as error:
        raise InfrastructureError(f"The webhook could not be reached ({type(error).__name__}).") from None
    if code >= 300:
        raise InfrastructureError(f"The webhook answered HTTP {code}.")
