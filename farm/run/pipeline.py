"""What happens to one cell, on any pool and in any sandbox: reuse or build, check, test, store.

The scheduler gives a cell one order at a time, so one thread at a time works in here. Only `abort` comes
from another.
"""

import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from farm.errors import CheckFailed, FarmError, InfrastructureError, InputError, Refused, describe
from farm.files import CHUNK, remove_tree, sha256_of_data
from farm.plan.run_plan import BUILD, CellPlan, Stage
from farm.run import events as e
from farm.run.cell_files import CellFiles
from farm.run.harvest import harvest
from farm.run.log_watch import LogWatch
from farm.run.sharing import are_for_many_pythons
from farm.run.testing import test_job, test_key
from farm.run.workshop import Workshop
from farm.sandboxes.base import MachineLost, Sandbox
from farm.store.records import NO_GPU, CellRecord, Result, Span, Status
from farm.store.runs import Damaged
from farm.wheels.gates import check_gates

Tell = Callable[[e.Event | CellRecord], None]

_LOG_UPLOAD_PAUSE = 60.0


class Stopped(Exception):
    """The scheduler no longer wants the job."""


class Pipeline:
    def __init__(
        self,
        shop: Workshop,
        plan: CellPlan,
        record: CellRecord,
        tell: Tell,
        save: Callable[[CellRecord], None],
    ) -> None:
        """`tell` reports to the controller. `save` does too, but returns only when that is on disk."""
        self.plan, self.record = plan, record
        self.result: Result | None = None
        self.files = CellFiles(shop.runs, shop.run, plan.id, shop.folder / "cells" / plan.id)
        self.stop = threading.Event()
        self._shop, self._tell, self._save = shop, tell, save
        self._key = plan.build.job.key
        self._gate: str | None = None
        """Why the wheels miss a gate: empty if they miss none, and None until that is known."""
        self._running: tuple[Sandbox, str] | None = None

    def reuse(self, rebuild: bool) -> None:
        """Take what the store, or this machine, already has for the cell's key."""
        shop = self._shop
        own = (
            shop.runs.cell_result(shop.run, self.plan.id) if self.record.spans or self.record.reused else None
        )
        resumed, verifying = bool(self.record.spans), bool(shop.plan.verifies)
        found = own or (self.files.recover(self._key, verifying) if resumed or not rebuild else None)
        if not (found := found or (None if rebuild or resumed else shop.runs.result(self._key))):
            return
        try:
            if shop.signer:
                self.files.check_signed(found, shop.signer.public)
            self.files.take_over(found)
        except CheckFailed as refusal:
            self._change(notes=[*self.record.notes, f"built again: {refusal.message}"])
            return
        self._have(self.files.as_ours(found), reused=found.built_in != shop.run)
        self._recall_verdict(found)
        if not (found.run == shop.run and self.files.log.exists()):
            self.files.take_log(found, whole=self._test_keys() == found.passed_tests)

    def _recall_verdict(self, result: Result) -> None:
        """Bytes that a rebuild did not give stay suspect. A gated cell gets a rebuild of its own."""
        with suppress(Damaged):
            earlier = self._shop.runs.cell(result.run, result.cell)
            if earlier and earlier.verdict == "different" and not self.record.must_reproduce:
                notes = [*self.record.notes, f"the rebuild in {earlier.verified_in} gave other bytes"]
                self._change(verdict="different", verified_in=earlier.verified_in, notes=notes)

    def stages_left(self) -> list[Stage]:
        stages = [stage for stage in self.plan.stages if stage.pool]
        if not self.result:
            return stages
        passed = self.result.passed_tests
        return [stage for stage, key in zip(stages[1:], self._test_keys(), strict=True) if key not in passed]

    def _test_keys(self) -> list[str]:
        assert self.result
        tests = [stage for stage in self.plan.stages[1:] if stage.pool]
        jobs = [
            test_job(self._shop.plan, self.plan, stage, self.result, self._shop.pinning.known)
            for stage in tests
        ]
        return [test_key(stage, job) if job else "" for stage, job in zip(tests, jobs, strict=True)]

    def share(self, leader: "Pipeline") -> None:
        assert leader.result
        self.files.take_over(leader.result)
        self.files.take_log(leader.result, whole=False)
        result = self.files.as_ours(leader.result).model_copy(update={"passed_tests": []})
        self._shop.runs.save_result(self._key, result)
        self._have(result, reused=result.built_in != self._shop.run)

    def run_job(self, order: e.Start, sandbox: Sandbox) -> e.JobEnded:
        stage = next(stage for stage in self.plan.stages if stage.name == order.stage)
        span = self.record.spans[-1] if order.reattach else self._new_span(order)
        self._running = sandbox, span.name
        try:
            self._attempt(stage, order, span, sandbox)
            ended = e.JobEnded(self.plan.id, "passed")
        except (FarmError, OSError, Stopped) as error:
            ended = e.JobEnded(
                self.plan.id, self._outcome_of(error), None if self.stop.is_set() else describe(error)
            )
        self._running = None
        if ended.outcome == "passed":
            # Its processes have ended, so the next job need not wait for this.
            threading.Thread(target=_remove, args=(sandbox, span.name), daemon=True).start()
        elif ended.outcome not in ("machine lost", "stopped"):
            _remove(sandbox, span.name)
        self._end_span(ended.outcome, ended.reason)
        return ended

    def remove_from(self, machine: str, sandbox: Sandbox) -> None:
        """An earlier controller may have given the cell's job up, and died before it had stopped it."""
        if self.record.spans and self.record.spans[-1].machine == machine:
            _remove(sandbox, self.record.spans[-1].name)

    def abort(self) -> None:
        """Returns at once."""
        self.stop.set()
        if running := self._running:
            threading.Thread(target=_remove, args=running, daemon=True).start()

    def finish(self, status: Status, reason: str | None) -> None:
        shop, wheels = self._shop, self.result.wheels if self.result else []
        if self.record.spans and not self.record.spans[-1].ended:
            self._end_span("stopped", reason)
        tests = self._verdict_of_tests(status)
        try:
            # Wheels that were reused or shared meet the gates here.
            if status == "passed" and (missed := self._missed_gate()):
                status, reason = "failed", missed
        except (FarmError, OSError) as error:
            status, reason = "error", f"the gates could not be checked: {error}"
        final: dict[str, object] = {}
        if status == "passed" and (result := self.result):
            final = {"wheels": wheels, "outputs": result.outputs, "attestations": result.attestations}
            final["held_wheels"] = []
        record = self.record.model_copy(
            update={
                "status": status,
                "reason": reason,
                "tests": tests,
                "step": None,
                "progress": None,
                **final,
            }
        )
        try:
            if reason and not self.files.log_size() and not self.result:
                self.files.add_to_log(reason)
            self.files.store_log()
            if self.result:
                shop.runs.save_result(self._key, self.result)
            shop.runs.save_cell(shop.run, record)
            remove_tree(self.files.folder)
        except (FarmError, OSError) as error:
            reason = f"{reason + '; then ' if reason else ''}the cell could not be stored: {error}"
            unstored = {
                "status": "error" if status == "passed" else status,
                "wheels": [],
                "held_wheels": wheels,
            }
            record = record.model_copy(update={"reason": reason, **unstored})
        self.record = record
        self._tell(record)

    def _verdict_of_tests(self, status: Status) -> str | None:
        if status == "failed" and self.result and not self._gate:
            return "failed"
        if status != "passed":
            return None
        if any(not stage.pool for stage in self.plan.stages):
            return NO_GPU
        return "passed" if self.plan.stages[1:] else "none"

    def _attempt(self, stage: Stage, order: e.Start, span: Span, sandbox: Sandbox) -> None:
        shop = self._shop
        job = (
            test_job(shop.plan, self.plan, stage, self.result, shop.pinning.pin) if self.result else stage.job
        )
        assert job
        if order.reattach:
            shop.cache.for_job(sandbox.reach)
        else:
            self._unless_stopped(lambda: sandbox.provide(shop.plan.images[job.image]))
            wheels = self.files.wheels(self.result) if self.result else []
            attempt = shop.attempt(span.name, job, order, wheels, sandbox)
            self._raise_if_stopped()
            sandbox.start(attempt)
        self._raise_if_stopped()
        self._follow(stage, span, sandbox)
        self._raise_if_stopped()
        collected = self.files.folder / "collected"
        remove_tree(collected)
        sandbox.collect(span.name, collected)
        self._judge(collected)
        if self.result:
            passed = [key for key in self.result.passed_tests if key in self._test_keys()]
            self.result = self.result.model_copy(update={"passed_tests": [*passed, test_key(stage, job)]})
        else:
            self._keep_build(collected, span.started, order.cpus)
            if missed := self._missed_gate():
                self.files.add_to_log(missed)
                raise CheckFailed(missed)

    def _missed_gate(self) -> str:
        if self._gate is None and (result := self.result):
            try:
                check_gates(self.plan, result.wheels, lambda: self.files.wheels(result))
                self._gate = ""
            except CheckFailed as refusal:
                self._gate = str(refusal)
        return self._gate or ""

    def _unless_stopped(self, work: Callable[[], None]) -> None:
        """Wait for work that may take minutes and is safe to abandon."""
        outcome: Future[None] = Future()

        def attempt() -> None:
            try:
                work()
                outcome.set_result(None)
            except BaseException as error:
                outcome.set_exception(error)

        thread = threading.Thread(target=attempt, daemon=True)
        thread.start()
        while thread.is_alive():
            self._raise_if_stopped()
            thread.join(0.1)
        outcome.result()

    def _raise_if_stopped(self) -> None:
        if self.stop.is_set():
            raise Stopped

    def _follow(self, stage: Stage, span: Span, sandbox: Sandbox) -> None:
        watch, notes = LogWatch(), self.record.notes

        def read(chunk: bytes) -> None:
            was_built, idle_reports = bool(watch.built), watch.idle_reports
            if not watch.feed(chunk):
                return
            cache = {"cache": watch.cache} if stage.name == BUILD else {}
            all_notes = list(dict.fromkeys([*notes, *watch.notes]))
            self._change(step=watch.step, progress=watch.progress, notes=all_notes, **cache)
            if watch.built and not was_built and not (self.plan.twins and are_for_many_pythons(watch.built)):
                self._tell(e.Compiled(self.plan.id))
            if watch.idle_reports > idle_reports:
                self._tell(e.LeavesCoresIdle(self.plan.id))

        self.files.folder.mkdir(parents=True, exist_ok=True)
        with self.files.log.open("ab+", buffering=0) as log:
            # After `farm resume`, the first part is here already.
            log.seek(span.log_start)
            for chunk in iter(lambda: log.read(CHUNK), b""):
                read(chunk)
            next_upload = time.monotonic() + _LOG_UPLOAD_PAUSE
            for chunk in sandbox.follow(span.name, max(0, self.files.log_size() - span.log_start)):
                rest = memoryview(chunk)
                while rest:
                    rest = rest[log.write(rest) :]
                read(chunk)
                self._raise_if_stopped()
                if (now := time.monotonic()) > next_upload:
                    with suppress(InfrastructureError):
                        self.files.store_log()
                    next_upload = time.monotonic() + max(_LOG_UPLOAD_PAUSE, 20 * (time.monotonic() - now))

    def _judge(self, collected: Path) -> None:
        try:
            with (collected / "result.json").open("rb") as stream:
                said = json.loads(stream.read(CHUNK))
            seconds = {str(step): round(float(took), 3) for step, took in said.get("steps", {}).items()}
            peak = max(self.record.peak_memory, int(said.get("peak_memory", 0)))
            status, code = said["status"], said.get("exit_code")
            self._change(step_seconds=self.record.step_seconds | seconds, peak_memory=peak)
            self._change(exit_code=None if code is None else int(code))
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            raise InfrastructureError("the job was cut off before it ended") from None
        if status != "passed":
            raise (CheckFailed if status == "failed" else InfrastructureError)(str(said.get("reason"))[:2000])

    def _keep_build(self, collected: Path, started: float, cpus: int) -> None:
        self._change(step="check")
        try:
            result = harvest(self._shop, self.plan, self.files, collected, started, cpus)
        except CheckFailed as refusal:
            self.files.add_to_log(str(refusal))
            raise
        self._change(step="store")
        try:
            self.files.store_build(self._key, result, collected / "wheels")
        except InfrastructureError as error:
            # Building again would not bring the store back.
            advice = "The wheels wait on this machine, and `farm resume` or the next submit stores them."
            raise Refused(f"the wheels could not be stored: {error.message}", advice) from error
        self._have(result, reused=False)

    def _have(self, result: Result, reused: bool) -> None:
        self.result = result
        shared = result.built_by if result.built_by != self.plan.id else None
        self._change(reused=reused, held_wheels=result.wheels, shared_from=shared)

    def _outcome_of(self, error: Exception) -> e.Outcome:
        if self.stop.is_set():
            return "stopped"
        if isinstance(error, Refused | InputError | Damaged):
            return "refused"
        if isinstance(error, CheckFailed):
            return "failed"
        return "machine lost" if isinstance(error, MachineLost) else "lost"

    def _new_span(self, order: e.Start) -> Span:
        if self.record.spans and not self.record.spans[-1].ended:
            self._end_span("machine lost", "its machine was lost")
        spans = self.record.spans
        name = f"farm-{self._shop.run}-{sha256_of_data(self.plan.id)[:10]}-{len(spans) + 1}"
        if spans and spans[-1].outcome != "passed" and spans[-1].log is None:
            self._set_last_log_aside()
        if order.stage == BUILD:
            self.files.log.unlink(missing_ok=True)
        span = Span(
            stage=order.stage,
            name=name,
            machine=order.machine,
            memory=order.memory_limit,
            started=time.time(),
            log_start=self.files.log_size(),
        )
        spans = [*self.record.spans, span]
        # A cell has had as many attempts as the stage that needed most.
        attempts = max(self.record.attempts, sum(span.stage == order.stage for span in spans))
        update = {"status": "running", "step": "start", "spans": spans, "attempts": attempts, "reason": None}
        self.record = self.record.model_copy(update=update)
        self._save(self.record)
        return span

    def _set_last_log_aside(self) -> None:
        *earlier, last = self.record.spans
        name = f"attempt-{len(earlier) + 1}.log"
        with suppress(FarmError, OSError):
            self.files.set_log_aside(last.log_start, name)
            self._change(spans=[*earlier, last.model_copy(update={"log": name})])

    def _end_span(self, outcome: e.Outcome, reason: str | None) -> None:
        *earlier, last = self.record.spans
        now = time.time()
        if outcome not in ("passed", "failed"):
            with suppress(OSError):
                self.files.add_to_log(reason or "stopped")
        spans = [*earlier, last.model_copy(update={"ended": now, "outcome": outcome, "reason": reason})]
        seconds = round(self.record.seconds + now - last.started, 3)
        self._change(spans=spans, seconds=seconds, step="waiting", progress=None)

    def _change(self, **changes: Any) -> None:
        self.record = self.record.model_copy(update=changes)
        self._tell(self.record)


def _remove(sandbox: Sandbox, name: str) -> None:
    """What cannot be removed now goes with its machine."""
    with suppress(FarmError, OSError):
        sandbox.remove(name)
