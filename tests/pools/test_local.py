import pytest

from tests.pools.contract import PoolContract
from tests.rigs.registry import engine


class TestBubblewrap(PoolContract):
    @pytest.fixture
    def pool_config(self):
        return '[pools.local]\nkind = "local"\nsandbox = "bubblewrap"\n'


class TestDocker(PoolContract):
    @pytest.fixture
    def pool_config(self):
        with engine():
            return '[pools.local]\nkind = "local"\nsandbox = "docker"\n'
