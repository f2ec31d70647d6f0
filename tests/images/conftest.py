import json
import os
import subprocess
import sys

import pytest

from farm.images.catalog import Catalog
from tests.rigs.engine import docker_engine
from tests.rigs.programs import ROOT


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
    with docker_engine() as client:
        yield client
