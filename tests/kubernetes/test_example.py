"""The repository's own matrix, with real Bazel and nvcc."""

import pytest

from tests.rigs.cli import Farm
from tests.rigs.example import example_images

pytestmark = [pytest.mark.kubernetes, pytest.mark.long]


def test_the_example_has_the_local_bytes_though_a_pod_is_deleted(cluster, tmp_path, local_digests):
    cluster.load(*example_images())
    farm = Farm(tmp_path).use_example()
    farm.write("config.toml", cluster.config(cpus=2, memory="3G", max_jobs=3))

    process = farm.start_until("==> build")
    cluster.kubectl("delete", "pods", "--all", "--wait=false")
    run = farm.wait(process)

    assert len(run.digests) == 4
    assert run.digests == local_digests
    assert max(cell["attempts"] for cell in run.cells.values()) == 2
    assert run.cells["cp313-cu129-linux_x86_64"]["cache"]["bazel"]["hits"] > 0
