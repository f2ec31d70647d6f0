"""The example matrix on two hosts at once, into MinIO."""

from farm.images.catalog import Catalog
from tests.rigs.cli import Farm
from tests.rigs.programs import ROOT
from tests.rigs.standin import disk_with


def test_two_hosts_share_the_cache_and_give_the_local_wheels(farm, rack, minio, tmp_path):
    local = farm.use_example().submit()

    images = [Catalog(ROOT).locked(name, "linux_x86_64") for name in ("linux", "linux-cu129")]
    rack.add(2, disk=disk_with(tmp_path, *images))
    remote = Farm(tmp_path / "remote", **minio.environment).use_example()
    remote.write("config.toml", minio.store_table() + rack.table())
    ended = remote.submit()
    print(ended.out, ended.err)

    assert len(ended.digests) == 4
    assert ended.digests == local.digests
    assert not any(cell["reused"] for cell in ended.cells.values())
    assert rack.is_clean()
