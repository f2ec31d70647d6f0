"""A cell's state and record while its run goes on. Each change to the record is told to the controller."""

import secrets
import time
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from farm.errors import FarmError, ignoring
from farm.execution.cell.files import CellFiles
from farm.model.plan import BUILD
from farm.model.records import UNFINISHED, CellRecord, Result, Span
from farm.scheduling import events as e


class Phase(Enum):
    UNBUILT = auto()
    BUILDING = auto()
    CHECKING = auto()
    """The controller audits what the build made."""
    STORING = auto()
    BUILT = auto()
    """The store has the cell's wheels, be they built, reused or shared."""
    TESTING = auto()
    ENDED = auto()


NEXT = {
    Phase.UNBUILT: {Phase.BUILDING, Phase.BUILT, Phase.ENDED},
    Phase.BUILDING: {Phase.CHECKING, Phase.UNBUILT},
    Phase.CHECKING: {Phase.STORING, Phase.UNBUILT},
    Phase.STORING: {Phase.BUILT, Phase.UNBUILT},
    Phase.BUILT: {Phase.TESTING, Phase.UNBUILT, Phase.ENDED},
    Phase.TESTING: {Phase.BUILT},
    Phase.ENDED: set(),
}
_FIELDS = CellRecord.model_fields.keys()


class CellState:
    def __init__(
        self,
        run: str,
        record: CellRecord,
        files: CellFiles,
        tell: Callable[[e.Event | CellRecord], None],
        save: Callable[[CellRecord], None],
    ) -> None:
        """`tell` reports to the controller. `save` does too, but returns only when that is on disk."""
        self.record, self.tell = record, tell
        self._run, self._files, self._save = run, files, save
        self.phase = Phase.UNBUILT if record.status in UNFINISHED else Phase.ENDED
        self.result: Result | None = None

    def enter(self, phase: Phase, result: Result | None = None, **changes: Any) -> None:
        """The one place where the phase and the wheels change. Only `UNBUILT` drops the wheels."""
        assert phase is self.phase or phase in NEXT[self.phase], f"{self.phase} cannot lead to {phase}"
        self.phase, self.result = phase, None if phase is Phase.UNBUILT else result or self.result
        if changes:
            self.change(**changes)

    def change(self, **changes: Any) -> None:
        assert changes.keys() <= _FIELDS, changes.keys()
        self.record = self.record.model_copy(update=changes)
        self.tell(self.record)

    def begin_attempt(self, order: e.Start) -> Span:
        self.end_attempt("machine lost", "its machine was lost")
        spans = self.record.spans
        # A record that lags may lack a job that was started, and that job must not be taken for this one.
        name = f"farm-{self._run}-{secrets.token_hex(5)}-{len(spans) + 1}"
        if spans and spans[-1].outcome != "passed" and spans[-1].log is None:
            # Whatever became of the last build, when tests follow it the log is that of their wheels.
            is_first_test = spans[-1].stage == BUILD and order.stage != BUILD
            if not is_first_test:
                self._set_last_log_aside()
        if order.stage == BUILD:
            self._files.log.unlink(missing_ok=True)
        span = Span(
            stage=order.stage,
            name=name,
            machine=order.machine,
            memory=order.memory_limit,
            started=time.time(),
            log_start=self._files.log_size(),
        )
        spans = [*self.record.spans, span]
        # A cell has had as many attempts as the stage that needed most.
        attempts = max(self.record.attempts, sum(span.stage == order.stage for span in spans))
        update = {"status": "running", "step": "start", "spans": spans, "attempts": attempts, "reason": None}
        self.record = self.record.model_copy(update=update)
        self._save(self.record)
        return span

    def end_attempt(self, outcome: e.Outcome, reason: str | None) -> None:
        """It does nothing unless one is under way."""
        if not self.record.spans or self.record.spans[-1].ended:
            return
        *earlier, last = self.record.spans
        now = time.time()
        if outcome not in ("passed", "failed"):
            with ignoring(OSError):
                self._files.add_to_log(reason or "stopped")
        spans = [*earlier, last.model_copy(update={"ended": now, "outcome": outcome, "reason": reason})]
        seconds = round(self.record.seconds + now - last.started, 3)
        self.change(spans=spans, seconds=seconds, step="waiting", progress=None)

    def _set_last_log_aside(self) -> None:
        *earlier, last = self.record.spans
        name = f"attempt-{len(earlier) + 1}.log"
        with ignoring(FarmError, OSError):
            self._files.set_log_aside(last.log_start, name)
            self.change(spans=[*earlier, last.model_copy(update={"log": name})])
