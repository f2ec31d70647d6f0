import pytest

from tests.pools.contract import PoolContract
from tests.rigs.engine import docker_engine


# A controller that the tests take for dead lives on in this process, and never waits for its jobs.
@pytest.mark.filterwarnings("ignore:subprocess .* is still running:ResourceWarning")
class TestBubblewrap(PoolContract):
    @pytest.fixture
    def pool_config(self):
        return '[pools.local]\nkind = "local"\nsandbox = "bubblewrap"\n'


class TestDocker(PoolContract):
    @pytest.fixture
    def pool_config(self):
        with docker_engine():
            return '[pools.local]\nkind = "local"\nsandbox = "docker"\n'
