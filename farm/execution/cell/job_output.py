"""Bring what a job says into its cell's record: the log while it runs, and the result when it has ended."""

import json
import threading
import time
from contextlib import suppress
from pathlib import Path

from farm.errors import CheckFailed, InfrastructureError
from farm.execution.cell.files import CellFiles
from farm.execution.cell.log_watch import LogWatch
from farm.execution.cell.state import CellState
from farm.files import CHUNK, chunks_of
from farm.model.plan import BUILD, CellPlan
from farm.model.records import Span
from farm.planning.sharing import are_for_many_pythons
from farm.sandboxes.base import Sandbox
from farm.scheduling import events as e
from farm.shorten import shortened

_UPLOAD_PAUSE = 60.0


def follow_job(
    sandbox: Sandbox, span: Span, plan: CellPlan, state: CellState, files: CellFiles, stop: threading.Event
) -> None:
    """Until the job ends, or prints something after `stop` is set."""
    watch, notes = LogWatch(), state.record.notes

    def read(chunk: bytes) -> None:
        was_built, idle_reports = bool(watch.built), watch.idle_reports
        if not watch.feed(chunk):
            return
        cache = {"cache": watch.cache} if span.stage == BUILD else {}
        all_notes = list(dict.fromkeys([*notes, *watch.notes]))
        # There may be news before the first step.
        step = watch.step or state.record.step
        state.change(step=step, progress=watch.progress, notes=all_notes, **cache)
        if watch.built and not was_built and not (plan.sharing_key and are_for_many_pythons(watch.built)):
            state.tell(e.Compiled(plan.id))
        if watch.idle_reports > idle_reports:
            state.tell(e.LeavesCoresIdle(plan.id))

    files.folder.mkdir(parents=True, exist_ok=True)
    with files.log.open("ab+", buffering=0) as log:
        # After `farm resume`, the first part is here already.
        log.seek(span.log_start)
        for chunk in chunks_of(log):
            read(chunk)
        next_upload = time.monotonic() + _UPLOAD_PAUSE
        for chunk in sandbox.follow(span.name, max(0, files.log_size() - span.log_start)):
            rest = memoryview(chunk)
            while rest:
                rest = rest[log.write(rest) :]
            read(chunk)
            if stop.is_set():
                return
            if (now := time.monotonic()) > next_upload:
                with suppress(InfrastructureError):
                    files.store_log()
                next_upload = time.monotonic() + max(_UPLOAD_PAUSE, 20 * (time.monotonic() - now))


def require_passed(collected: Path, state: CellState) -> None:
    """The result is a file that the job could have written itself, so nothing in it is taken on trust."""
    try:
        with (collected / "result.json").open("rb") as stream:
            said = json.loads(stream.read(CHUNK))
        seconds = {str(step): round(float(took), 3) for step, took in said.get("steps", {}).items()}
        peak = max(state.record.peak_memory, int(said.get("peak_memory", 0)))
        status, code = said["status"], said.get("exit_code")
        state.change(step_seconds=state.record.step_seconds | seconds, peak_memory=peak)
        state.change(exit_code=None if code is None else int(code))
    except (OSError, ValueError, OverflowError, TypeError, KeyError, AttributeError):
        raise InfrastructureError("the job was cut off before it ended") from None
    if status != "passed":
        reason = shortened(str(said.get("reason") or "the job gave no reason"), 2000)
        raise (CheckFailed if status == "failed" else InfrastructureError)(reason)
