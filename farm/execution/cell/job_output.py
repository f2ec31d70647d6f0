"""Bring what a job says into its cell's record: the log while it runs, and the result when it has ended."""

import threading
import time
from pathlib import Path

from farm.errors import CheckFailed, InfrastructureError, ignoring
from farm.execution.cell.files import CellFiles
from farm.execution.cell.log_watch import LogWatch
from farm.execution.cell.state import CellState
from farm.files import chunks_of
from farm.model.plan import BUILD, CellPlan
from farm.model.records import Span
from farm.planning.sharing import are_for_many_pythons
from farm.runner.protocol import Event
from farm.sandboxes.base import Sandbox, read_result
from farm.scheduling import events as e
from farm.shorten import shortened

_UPLOAD_PAUSE = 60.0


def follow_job(
    sandbox: Sandbox, span: Span, plan: CellPlan, state: CellState, files: CellFiles, stop: threading.Event
) -> None:
    """Until the job ends, or prints something after `stop` is set."""
    watch, notes = LogWatch(), state.record.notes

    def read(part: bytes | Event) -> None:
        was_built = bool(watch.built)
        if not watch.feed(part):
            return
        cache = {"cache": watch.cache} if span.stage == BUILD else {}
        all_notes = list(dict.fromkeys([*notes, *watch.notes]))
        # There may be news before the first step.
        step = watch.step or state.record.step
        state.change(step=step, progress=watch.progress, notes=all_notes, **cache)
        if watch.built and not was_built and not (plan.sharing_key and are_for_many_pythons(watch.built)):
            state.tell(e.Compiled(plan.id))

    files.folder.mkdir(parents=True, exist_ok=True)
    with files.log.open("ab+", buffering=0) as log:
        # After `farm resume`, the first part is here already.
        log.seek(span.log_start)
        for chunk in chunks_of(log):
            read(chunk)
        next_upload = time.monotonic() + _UPLOAD_PAUSE
        for part in sandbox.follow(span.name, max(0, files.log_size() - span.log_start)):
            rest = memoryview(part if isinstance(part, bytes) else b"")
            while rest:
                rest = rest[log.write(rest) :]
            read(part)
            if stop.is_set():
                return
            if (now := time.monotonic()) > next_upload:
                with ignoring(InfrastructureError):
                    files.store_log()
                next_upload = time.monotonic() + max(_UPLOAD_PAUSE, 20 * (time.monotonic() - now))


def require_passed(collected: Path, state: CellState) -> None:
    if not (result := read_result(collected)):
        raise InfrastructureError("the job was cut off before it ended")
    seconds = state.record.step_seconds | {step: round(took, 3) for step, took in result.steps.items()}
    peak = max(state.record.peak_memory, result.peak_memory)
    state.change(step_seconds=seconds, peak_memory=peak, exit_code=result.exit_code)
    if result.status != "passed":
        reason = shortened(result.reason or "the job gave no reason", 2000)
        raise (CheckFailed if result.status == "failed" else InfrastructureError)(reason)
