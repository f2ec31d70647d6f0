"""`execute`: run the job's steps within its limits, and write the log and the result."""

import errno
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from typing import Any, Callable, Dict, List, Optional

from .caches import Caches, CacheUnavailable
from .environment import prepare_folders, step_argv, step_environment
from .files import write_text
from .inputs import check_inputs
from .log import Log
from .places import Failure, Places
from .tunnel import await_tunnel

if sys.platform == "win32":
    from .processes_windows import Processes as Processes
else:
    from .processes import Processes as Processes

MIB = 1 << 20
_IDLE_WINDOW = 60.0
_TOO_LONG_FOR_WINDOWS = 206
# Another machine would not start the step either.
_FAULTS_OF_THE_JOB = (
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EACCES,
    errno.EPERM,
    errno.ENAMETOOLONG,
    errno.ENOEXEC,
    errno.ELOOP,
)


class Stopped(Exception):
    """The job ends here. The status is `failed` for the build's fault, `error` for the machine's."""

    def __init__(self, reason: str, status: str = "failed", exit_code: Optional[int] = None) -> None:
        self.result = {"status": status, "reason": reason, "exit_code": exit_code}


def _too_long(step: str, env: Dict[str, str]) -> Stopped:
    longest = max(env, key=lambda name: len(env[name]))
    return Stopped(
        f"{step} could not start: its command and variables are too long for the system. The longest "
        f"variable is {longest}, with {len(env[longest]):,} characters. Shorten them, or put them in files"
    )


class Execution:
    def __init__(self, places: Places, is_cancelled: Callable[[], bool] = lambda: False) -> None:
        self.places, self.is_cancelled = places, is_cancelled
        self.job, self.attempt = places.read("job"), places.read("attempt")
        self.caches = Caches(places, self.job, self.attempt)
        self.log = Log(places.log, [*self.attempt["secrets"].values(), *self.caches.secrets])
        self.processes = Processes(self.attempt["cpus"], self.attempt["first_cpu"])
        self.started = time.monotonic()
        self.window = (self.started, 0.0)
        self.peak_memory = 0
        self.pouring: List[threading.Thread] = []
        self.step_seconds: Dict[str, float] = {}

    def run(self) -> Dict[str, Any]:
        result: Dict[str, Any] = {"status": "passed", "reason": None, "exit_code": 0}
        try:
            prepare_folders(self.places)
            check_inputs(self.places, self.attempt.get("inputs", {}))
            env = step_environment(self.job, self.attempt)
            env.update(self.caches.set_up(self.log.line))
            try:
                for step in self.job["steps"]:
                    self._run_step(step, env)
            finally:
                self.caches.sum_up(env, self.log.line)
            self.caches.check_required()
        except Stopped as stop:
            result = stop.result
        except (CacheUnavailable, Failure, OSError) as error:
            result = Stopped(str(error), "error").result
        self.processes.kill()
        for pouring in self.pouring:
            pouring.join(10)
        if self.log.fault:
            result = Stopped(
                f"the machine could not write the log: {self.log.fault.strerror}", "error"
            ).result
        if result["reason"]:
            result["reason"] = self.log.mask(result["reason"])
            self.log.line("farm: " + result["reason"])
        return dict(result, peak_memory=self.peak_memory, steps=self.step_seconds)

    def _run_step(self, step: Dict[str, Any], env: Dict[str, str]) -> None:
        name, began = step["name"], time.monotonic()
        self.log.line("==> " + name)
        if step["shell"]:
            self.log.line("$ " + step["shell"].strip().replace("\n", "\n> "))
        reader, writer = os.pipe()
        pouring = threading.Thread(target=self.log.pour, args=(reader,), daemon=True)
        pouring.start()
        self.pouring.append(pouring)
        try:
            process = subprocess.Popen(
                step_argv(step, env),
                cwd=step["cwd"] or self.job["cwd"],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=writer,
                stderr=writer,
                start_new_session=True,
            )
        except OSError as error:
            if error.errno == errno.E2BIG or getattr(error, "winerror", None) == _TOO_LONG_FOR_WINDOWS:
                raise _too_long(name, env) from None
            if error.errno in _FAULTS_OF_THE_JOB:
                raise Stopped(f"{name} could not start: {error}") from None
            raise
        finally:
            os.close(writer)
        waiting = threading.Thread(target=process.wait, daemon=True)
        waiting.start()
        try:
            while waiting.is_alive():
                self._check_limits(name, process.pid)
                waiting.join(0.25)
        except Stopped:
            self.processes.kill()
            raise
        finally:
            # A process left in the background may keep the pipe open.
            pouring.join(1)
            self.step_seconds[name] = self.step_seconds.get(name, 0) + time.monotonic() - began
        if process.returncode:
            raise self._why_failed(name, process.returncode)

    def _check_limits(self, step: str, pid: int) -> None:
        now, limits = time.monotonic(), self.job["limits"]
        if self.is_cancelled():
            raise Stopped("stopped", "error")
        memory, cpu_seconds = self.processes.usage(pid)
        self.peak_memory = max(self.peak_memory, memory)
        if memory > self.attempt["memory_limit"]:
            raise self._out_of_memory(step)
        if now - self.started > limits["timeout"]:
            raise Stopped(f"timed out: {step} was still running after {limits['timeout']:g}s (timeout)")
        if now - self.log.last_output > limits["silence"]:
            raise Stopped(f"silent for too long: {step} printed nothing for {limits['silence']:g}s (silence)")
        if self.log.fault:
            raise Stopped("the log cannot be written", "error")
        since, cpu_seconds_then = self.window
        if now - since >= _IDLE_WINDOW and self.log.at_line_start:
            self.window = (now, cpu_seconds)
            busy = (cpu_seconds - cpu_seconds_then) / (now - since)
            if self.attempt["report_idle"] and busy < 0.6 * self.processes.cpus:
                self.log.line(f"farm: using {busy:.1f} of {self.processes.cpus} cores")

    def _out_of_memory(self, step: str) -> Stopped:
        return Stopped(f"out of memory: {step} needed more than {self.attempt['memory_limit'] // MIB} MiB")

    def _why_failed(self, step: str, code: int) -> Stopped:
        if self.processes.kernel_killed_for_memory():
            return self._out_of_memory(step)
        if shutil.disk_usage(self.places.root).free < 8 * MIB:
            return Stopped(f"the machine's disk filled up during {step}", "error", code)
        self.caches.check_required()
        how = f"exit code {code}" if code > 0 else f"signal {-code}"
        # Windows lists the codes of crashes in hexadecimal.
        how += f" (0x{code:X})" if code >= 1 << 31 else ""
        return Stopped(self.places.left_reason() or f"{step} failed with {how}", exit_code=code)


def main(places: Places, arguments: List[str]) -> int:
    os.umask(0o022)
    # Keeps room for the result on a disk that the build fills.
    ballast = places.job + "/ballast"
    write_text(ballast, "." * (1 << 16))
    await_tunnel(places)
    execution = Execution(places)
    result = execution.run()
    os.remove(ballast)
    result["log_size"] = os.path.getsize(places.log)
    write_text(places.result, json.dumps(result))
    # A container that still runs can be read more quickly, and a pod in no other way.
    time.sleep(execution.attempt["linger"])
    return 0
