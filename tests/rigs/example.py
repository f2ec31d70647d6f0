"""What the tests of the example matrix on other machines can share, since each costs a minute or more."""

from functools import cache

from farm.images.catalog import Catalog
from tests.rigs.cli import NO_ENGINE, Farm
from tests.rigs.programs import ROOT
from tests.rigs.standin import disk_with


@cache
def local_digests(tmp_path_factory):
    """Those of each cell's wheels, when they are built on this machine."""
    return Farm(tmp_path_factory.mktemp("local-example"), **NO_ENGINE).use_example().submit().digests


@cache
def example_disk(tmp_path_factory):
    """A stand-in's disk that has the example's images."""
    images = [Catalog(ROOT).locked(name, "linux_x86_64") for name in ("linux", "linux-cu129")]
    return disk_with(tmp_path_factory.mktemp("example-disk"), *images)
