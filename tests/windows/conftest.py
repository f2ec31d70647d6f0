import pytest

from tests.rigs.cli import Farm
from tests.rigs.wine import behind_sshd, wine
from tests.windows.machine import describe_machine
from tests.windows.vendor import vendor


@pytest.fixture
def server():
    with vendor() as server:
        yield server


@pytest.fixture(scope="package")
def windows(real, tmp_path_factory):
    with wine(tmp_path_factory.mktemp("wine")) as machine:
        yield machine


@pytest.fixture(scope="package")
def windows_pool(windows, tmp_path_factory):
    with behind_sshd(windows, tmp_path_factory.mktemp("sshd")) as lines:
        yield f'[pools.windows]\n{lines}sandbox = "host"\n'


@pytest.fixture
def on_windows(tmp_path, windows_pool):
    """The command, with the stand-in machine as its pool and as the image `windows`."""
    farm = Farm(tmp_path)
    farm.write("config.toml", windows_pool)
    describe_machine(farm)
    return farm
