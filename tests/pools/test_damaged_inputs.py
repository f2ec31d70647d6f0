"""A machine's copy of an input is checked before a job uses it, and sent again if it is damaged."""

import os
import sys
from contextlib import ExitStack
from dataclasses import replace

import pytest

from farm.model.image import HostImage
from farm.sandboxes.host.local import LocalAccess
from farm.sandboxes.host.sandbox import HostSandbox
from farm.sandboxes.tar_streams import pack
from tests.pools.contract import NEVER, PLACES, Rig, log_of
from tests.rigs.engine import docker_engine

pytestmark = pytest.mark.real


class InDocker:
    def __init__(self, rig, cleanup):
        self._rig, self._engine = rig, cleanup.enter_context(docker_engine())
        self.sandbox = rig.machine(rig.pool()).sandbox

    def adopt(self):
        self.sandbox = self._rig.pool().adopt(self._rig.name, NEVER).sandbox
        self.sandbox.provide(self._rig.image)

    def attempt(self):
        return self._rig.attempt(f"cat {PLACES.inputs}/a/b")

    def damage(self):
        self._engine.api.put_archive(f"{self._rig.name}-inputs", PLACES.inputs, pack({"a/b": b"WRONG"}))


class OnHost:
    def __init__(self, rig, cleanup):
        self._rig = rig
        self.adopt()
        cleanup.callback(self.sandbox.close)

    def adopt(self):
        self.sandbox = HostSandbox(LocalAccess(self._rig.folder / "host"), run=self._rig.run, machine="m")

    def attempt(self):
        root, python = str(self._rig.folder / "root"), os.path.realpath(sys.executable)
        attempt = self._rig.attempt(f"cat {root}/in/a/b")
        env = {"PATH": f"{os.path.dirname(python)}:{os.defpath}"}  # noqa: PTH120
        env |= {"FARM_PYTHON": "{}.{}".format(*sys.version_info), "FARM_PYTHON_BIN": python}
        shared = attempt.image.model_dump(include={"name", "platform", "definition", "pythons"})
        image = HostImage(**shared, root=root)
        return replace(attempt, job=replace(attempt.job, python=python, env=env), image=image)

    def damage(self):
        (self._rig.folder / "host/m/in/a/b").write_text("WRONG")


@pytest.mark.parametrize("kind", [InDocker, OnHost])
def test_a_damaged_input_is_never_used(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("FARM_HOME", str(tmp_path / "home"))
    (tmp_path / "input").write_text("RIGHT")
    with ExitStack() as cleanup:
        rig = Rig(tmp_path, '[pools.local]\nkind = "local"\nsandbox = "docker"\n', cleanup)
        machine = kind(rig, cleanup)

        def run():
            attempt = replace(machine.attempt(), inputs={"a/b": tmp_path / "input"})
            machine.sandbox.start(attempt)
            log = b"".join(log_of(machine.sandbox, attempt.name, 0))
            assert b"WRONG" not in log
            result = rig.result(machine.sandbox, attempt.name)
            return result["status"], b"RIGHT" in log, "a/b is damaged" in str(result["reason"])

        assert run() == ("passed", True, False)
        machine.damage()
        assert run() == ("error", False, True)
        assert run() == ("passed", True, False)
        machine.damage()
        machine.adopt()
        assert run() == ("passed", True, False)
