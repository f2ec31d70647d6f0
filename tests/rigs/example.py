"""What the tests of the example matrix on other machines can share, since each costs a minute or more."""

import os

import pytest
from filelock import FileLock

from tests.rigs.cli import NO_ENGINE, Ended, Farm
from tests.rigs.images import built_in
from tests.rigs.standin import disk_with


def example_images():
    return [built_in("linux"), built_in("linux-cu129")]


@pytest.fixture(scope="session")
def example(real, tmp_path_factory):
    """A farm that has built the example on this machine, and that run. All workers share one."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "example"
    farm, result = Farm(folder, **NO_ENGINE), folder / "result.json"
    with FileLock(folder / "lock"):
        if not result.exists():
            result.write_text(farm.use_example().sandbox("auto", "gpu = false").submit().out)
    return farm, Ended(0, result.read_text(), "")


@pytest.fixture(scope="session")
def local_digests(example):
    """Those of each cell's wheels, when they are built on this machine."""
    return example[1].digests


@pytest.fixture(scope="session")
def example_disk(tmp_path_factory):
    """A stand-in's disk that has the example's images."""
    return disk_with(tmp_path_factory.mktemp("example-disk"), *example_images())
