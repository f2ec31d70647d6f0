"""What the tests of the example matrix on other machines can share, since each costs a minute or more."""

import pytest

from tests.rigs.cli import NO_ENGINE, Farm
from tests.rigs.images import built_in
from tests.rigs.standin import disk_with


def example_images():
    return [built_in("linux"), built_in("linux-cu129")]


@pytest.fixture(scope="session")
def local_digests(tmp_path_factory):
    """Those of each cell's wheels, when they are built on this machine."""
    return Farm(tmp_path_factory.mktemp("local-example"), **NO_ENGINE).use_example().submit().digests


@pytest.fixture(scope="session")
def example_disk(tmp_path_factory):
    """A stand-in's disk that has the example's images."""
    return disk_with(tmp_path_factory.mktemp("example-disk"), *example_images())
