"""`farm` in the test's own process, with the real planner, controller and store on make-believe machines."""

import gc
import importlib
import io
import multiprocessing
import os
import pkgutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from unittest import mock

import pytest

import farm.execution
from farm.cache.session import CacheSession
from farm.cli import main
from farm.execution import controller, journal
from tests.rigs.cli import Farm
from tests.rigs.fake_clock import FakeClock
from tests.rigs.fake_pool import FakePool


@cache
def _modules_that_wait():
    names = [module.name for module in pkgutil.walk_packages(farm.execution.__path__, "farm.execution.")]
    modules = map(importlib.import_module, [*names, "farm.retries"])
    return [module for module in modules if getattr(module, "time", None) is time]


class FakeFarm(Farm):
    """A command runs in this process. One that `start` runs beside the test, to be killed, is a fork."""

    def __init__(self, folder, **env):
        super().__init__(folder, **{"FARM_IMAGES": str(folder / "images"), **env})
        self.clock = FakeClock()
        self.pool = FakePool(folder / "pool", self.clock)
        self.forks = []
        self.tick = 0.01
        self.sandbox("bubblewrap")

    def __call__(self, *arguments, expect=0, **options):
        if "altered_by" in options:
            return self.wait(self.start(*arguments, **options), expect)
        streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
        code = self._main(arguments, *streams, **options)
        out, err = (stream.buffer.getvalue().decode(errors="replace") for stream in streams)
        return self.wait(mock.Mock(returncode=code, communicate=lambda _: (out, err)), expect)

    def start(self, *arguments, **options):
        self.forks.append(Fork(lambda out, err: self._main(arguments, out, err, **options), self.pool.folder))
        return self.forks[-1]

    def _main(self, arguments, out, err, env=None, cwd=None, altered_by=""):
        changes = [
            chdir(cwd or self.project),
            redirect_stdout(out),
            redirect_stderr(err),
            mock.patch.dict(os.environ, self.env | (env or {})),
            mock.patch("sys.argv", ["farm", *map(str, arguments)]),
            mock.patch("farm.pools.local.open_pool", self.pool.open_pool),
            mock.patch.object(CacheSession, "start"),
            mock.patch.object(controller, "_TICK", self.tick),
            mock.patch.object(journal, "_PAUSE", 0.02),
            mock.patch("os.fsync"),
            *(mock.patch.object(module, "time", self.clock) for module in _modules_that_wait()),
        ]
        with ExitStack() as stack:
            for change in changes:
                stack.enter_context(change)
            stack.callback(gc.unfreeze)
            stack.callback(gc.set_threshold, *gc.get_threshold())
            stack.callback(signal.signal, signal.SIGHUP, signal.getsignal(signal.SIGHUP))
            exec(altered_by, {})
            try:
                main()
            except SystemExit as end:
                return end.code or 0
            finally:
                self.clock.is_hurrying = False
        return 0


class Fork:
    """As much of `subprocess.Popen` as tests use."""

    def __init__(self, command, folder):
        self._outputs = [Path(tempfile.mkdtemp(dir=folder), "output") for _ in range(2)]
        self._process = multiprocessing.get_context("fork").Process(target=self._run, args=[command])
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def _run(self, command):
        sys.exit(command(*(path.open("w", buffering=1) for path in self._outputs)))

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def communicate(self, input=None):
        self._process.join()
        return [path.read_text(errors="replace") if path.exists() else "" for path in self._outputs]


@pytest.fixture
def fake_farm(tmp_path):
    made = FakeFarm(tmp_path)
    yield made
    for fork in made.forks:
        fork.kill()
        fork.communicate()
