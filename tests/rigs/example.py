"""What the tests of the example matrix on other machines can share, since each costs a minute or more."""

from functools import wraps

from farm.images.catalog import Catalog
from tests.rigs.cli import NO_ENGINE, Farm
from tests.rigs.programs import ROOT
from tests.rigs.standin import disk_with


def _once(make):
    """A session's fixture would be made again for each conftest.py that imports it."""
    made = []

    @wraps(make)
    def shared(tmp_path_factory):
        if not made:
            made.append(make(tmp_path_factory))
        return made[0]

    return shared


@_once
def local_digests(tmp_path_factory):
    """Those of each cell's wheels, when they are built on this machine."""
    return Farm(tmp_path_factory.mktemp("local-example"), **NO_ENGINE).use_example().submit().digests


@_once
def example_disk(tmp_path_factory):
    """A stand-in's disk that has the example's images."""
    images = [Catalog(ROOT).locked(name, "linux_x86_64") for name in ("linux", "linux-cu129")]
    return disk_with(tmp_path_factory.mktemp("example-disk"), *images)
