import json
from pathlib import Path

import pytest

from tests.rigs.cli import Farm
from tests.rigs.wine import PYTHONS, behind_sshd, wine

NATIVE = Path(__file__).parent / "projects" / "native"
TINY_WHEEL = "python make_wheel.py --tag cp312-cp312-win_amd64"


@pytest.fixture(scope="package")
def windows(tmp_path_factory):
    with wine(tmp_path_factory.mktemp("wine")) as machine:
        yield machine


@pytest.fixture(scope="package")
def windows_pool(windows, tmp_path_factory):
    with behind_sshd(windows, tmp_path_factory.mktemp("sshd")) as lines:
        yield f'[pools.windows]\n{lines}sandbox = "host"\n'


def describe_machine(farm, rest='tools = { gcc = "5.3" }', path=()):
    pythons = ", ".join(f"\"{version}\" = '{python}'" for version, python in PYTHONS.items())
    folders = json.dumps([*path, r"C:\mingw\bin"])
    farm.write("images/windows.toml", f"[machine]\npythons = {{ {pythons} }}\npath = {folders}\n{rest}\n")


@pytest.fixture
def on_windows(tmp_path, windows_pool):
    """The command, with the stand-in machine as its pool and as the image `windows`."""
    farm = Farm(tmp_path)
    farm.write("config.toml", windows_pool)
    describe_machine(farm)
    return farm
