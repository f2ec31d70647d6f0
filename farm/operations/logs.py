"""Logs, from the controller's disk while their run goes on here, and otherwise from the store."""

import time
from collections.abc import Iterator
from pathlib import Path

from farm.errors import InputError
from farm.execution.journal import DIAGNOSTIC_LOG, cell_folder, has_controller, run_folder
from farm.files import chunks_of
from farm.model.records import UNFINISHED
from farm.store.runs import LOG, Runs, cell_key, find_cell


def read_log(runs: Runs, run: str, cell: str, offset: int = 0) -> Iterator[bytes]:
    return _read(runs, cell_folder(run, cell) / LOG, cell_key(run, cell, LOG), offset)


def read_diagnostic_log(runs: Runs, run: str) -> Iterator[bytes]:
    path, key = run_folder(run) / DIAGNOSTIC_LOG, f"runs/{run}/{DIAGNOSTIC_LOG}"
    if not (path.exists() or runs.store.stat(key)):
        advice = "Until a run ends, only its controller's machine has it. Runs from before 0.3 have none."
        raise InputError(f"The store has no diagnostic log of the run {run}.", advice)
    return _read(runs, path, key, 0)


def _read(runs: Runs, path: Path, key: str, offset: int) -> Iterator[bytes]:
    try:
        with path.open("rb") as log:
            log.seek(offset)
            yield from chunks_of(log)
    except FileNotFoundError:
        if (stored := runs.store.stat(key)) and stored.size > offset:
            yield from runs.store.open(key, offset) or ()


def follow_log(runs: Runs, run: str, cell: str) -> Iterator[bytes]:
    """Until the cell ends. A lost attempt's part leaves the log, so the next is read from where it began."""
    offset, set_aside = 0, None
    while True:
        record = runs.find(run)
        state = find_cell(record, cell)
        lost = [span for span in state.spans if span.log]
        if set_aside is not None and len(lost) > set_aside:
            offset = min(offset, lost[set_aside].log_start)
        set_aside = len(lost)
        ended = state.status not in UNFINISHED or not has_controller(record)
        for chunk in read_log(runs, run, cell, offset):
            offset += len(chunk)
            yield chunk
        if ended:
            return
        time.sleep(0.3)
