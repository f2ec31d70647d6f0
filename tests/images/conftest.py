import pytest

from farm.images.catalog import Catalog
from tests.rigs.cli import Farm
from tests.rigs.engine import docker_engine


class Project(Farm):
    """For `farm images`."""

    def __init__(self, folder):
        super().__init__(folder)
        self.folder, self.catalog = self.project, Catalog(self.project)

    def json(self, *arguments, **env):
        return self("images", *arguments, "--json", env=env).json

    def refused(self, *arguments, code=2, **env):
        ended = self("images", *arguments, expect=code, env=env)
        assert ended.out == ""
        return ended.err


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def engine(real):
    with docker_engine() as client:
        yield client
