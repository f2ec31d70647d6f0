import pytest

from farm.config.settings import load_settings
from farm.files import remove_tree
from farm.pools import open_pools
from tests.rigs.cli import NO_ENGINE, Farm
from tests.rigs.cloud_guest import Disk
from tests.rigs.ec2 import Ec2
from tests.rigs.gce import Gce
from tests.rigs.namespaces import no_way_out


@pytest.fixture(params=["ec2", "gce"])
def cloud(request, tmp_path, monkeypatch, tiny_disk):
    """Its first image has Docker and the tiny toolchain. From here on, the test can reach nothing else."""
    rig = {"ec2": Ec2, "gce": Gce}[request.param](tmp_path / "cloud")
    for name, value in {"MOTO_EC2_LOAD_DEFAULT_AMIS": "false", **rig.environment}.items():
        monkeypatch.setenv(name, value)
    with no_way_out(), rig.serving():
        rig.prepare(Disk(tiny_disk))
        yield rig
    remove_tree(rig.folder)


@pytest.fixture
def farm(tmp_path):
    return Farm(tmp_path, **NO_ENGINE)


@pytest.fixture
def open_pool(cloud, tmp_path):
    """For tests of the pool alone, which save the start of a controller."""
    pools = []

    def opened(**settings):
        (tmp_path / "config.toml").write_text(cloud.pool(**settings))
        site, run = load_settings(tmp_path / "config.toml"), f"run{len(pools)}"
        pools.append(open_pools(site, run, tmp_path / run)["cloud"])
        return pools[-1]

    yield opened
    for n, pool in enumerate(pools):
        pool.release(f"m{n}")
    assert not cloud.alive
