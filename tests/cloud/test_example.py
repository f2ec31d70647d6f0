"""The example matrix on two rented machines at once, into MinIO."""

import pytest

from tests.rigs.cli import NO_ENGINE, Farm
from tests.rigs.cloud_guest import Disk
from tests.rigs.minio import running_minio

pytestmark = [pytest.mark.cloud, pytest.mark.long]
CELL = "cp313-cpu-linux_x86_64"


def test_two_machines_share_the_cache_and_give_the_local_wheels(local_digests, example_disk, cloud, tmp_path):
    """The digests and the disk may need downloads, so they come before the cloud closes the network."""
    with running_minio(tmp_path) as minio:
        farm = Farm(tmp_path, **NO_ENGINE, **minio.environment).use_example()
        pool = cloud.pool(image=cloud.add_image(Disk(example_disk)), max_machines=2)
        farm.write("config.toml", minio.store_table() + pool)
        ended = farm.submit()
        farm("fetch", "latest", "-o", tmp_path / "fetched")
        again = farm.submit("--rebuild", "--only", CELL)
    assert (len(local_digests), len(list(tmp_path.glob("fetched/*/*.whl")))) == (4, 4)
    assert ended.digests == local_digests
    assert not cloud.alive

    first, second, *_ = ended.json["machines"]
    assert max(first["ready"], second["ready"]) < min(first["released"], second["released"])
    # Above, a cell may have followed its like on one machine. This one had a machine of its own.
    assert again.cell["spans"][0]["machine"] not in (first["name"], second["name"])
    assert (again.cell["cache"]["hits"] > 0, again.cell["cache"]["misses"]) == (True, 0)
    assert again.digests == {CELL: local_digests[CELL]}
