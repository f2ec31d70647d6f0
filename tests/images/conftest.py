import json
import os
import subprocess
import sys

import pytest

from farm.images.assemble import mounts
from farm.images.bubblewrap import bubblewrap
from farm.images.catalog import Catalog
from farm.progress import Progress
from tests.rigs import registry
from tests.rigs.programs import ROOT

PLATFORM = "linux_x86_64"


def built_in(name):
    return Catalog(ROOT).locked(name, PLATFORM)


def in_bubblewrap(image, script, folder):
    """Run a bash script in the image, with `folder` as the current one, and return what it prints."""
    (system, _), *layers = mounts(image, Progress())
    argv = [bubblewrap(Progress()), "--unshare-all", "--die-with-parent", "--uid", "0", "--gid", "0"]
    argv += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--bind", folder, "/farm"]
    for outside, inside in [*((entry, f"/{entry.name}") for entry in system.iterdir()), *layers]:
        argv += ["--ro-bind", outside, inside]
    argv += ["--chdir", "/farm", "bash", "-euo", "pipefail", "-c", script]
    done = subprocess.run(argv, env=image.env | {"HOME": "/tmp"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.catalog = Catalog(folder)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def run(self, *arguments, **env):
        argv = [sys.executable, "-m", "farm", "images", *arguments]
        env = os.environ | {"PYTHONPATH": str(ROOT)} | env
        return subprocess.run(argv, cwd=self.folder, env=env, capture_output=True, text=True)

    def json(self, *arguments, **env):
        done = self.run(*arguments, "--json", **env)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def refused(self, *arguments, code=2, **env):
        done = self.run(*arguments, **env)
        assert (done.returncode, done.stdout) == (code, ""), done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def no_engine(tmp_path):
    return {"DOCKER_HOST": f"unix://{tmp_path}/nobody.sock"}


@pytest.fixture(scope="module")
def engine():
    with registry.engine() as client:
        yield client
