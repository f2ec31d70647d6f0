import pytest

from tests.pools.contract import PoolContract

pytestmark = pytest.mark.cloud


class TestClouds(PoolContract):
    @pytest.fixture
    def pool_config(self, cloud):
        yield cloud.pool()
        assert not cloud.alive
