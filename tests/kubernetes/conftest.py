import pytest

from tests.rigs.cli import Farm
from tests.rigs.cluster import Cluster
from tests.rigs.tiny import in_tiny_image, tiny_image


@pytest.fixture(scope="package")
def shared_cluster(real, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")).running() as cluster:
        cluster.load(tiny_image())
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """No test may leave a Job."""
    yield shared_cluster
    if left := shared_cluster.objects("jobs"):
        shared_cluster.kubectl("delete", "jobs", "--all")
    assert [job["metadata"]["name"] for job in left] == []


@pytest.fixture
def farm(tmp_path, cluster):
    """The tiny project, on the cluster."""
    farm = in_tiny_image(Farm(tmp_path))
    farm.write("config.toml", cluster.config())
    return farm
