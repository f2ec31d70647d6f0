"""Tell a webhook about a run that did not pass."""

from farm import diagnostics
from farm.downloads import retrying_session
from farm.errors import InfrastructureError
from farm.model.records import RunRecord
from farm.report.figures import headline
from farm.text import printable

_MOST_NAMED = 10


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

    diagnostics.hide(url)
    try:
        with retrying_session() as session:
            code = session.post(url, json=body, timeout=20).status_code
    except (requests.RequestException, ValueError) as error:
        raise InfrastructureError(f"The webhook could not be reached ({type(error).__name__}).") from None
    if code >= 300:
        raise InfrastructureError(f"The webhook answered HTTP {code}.")
