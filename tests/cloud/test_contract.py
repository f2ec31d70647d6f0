import pytest

from tests.cloud.steps import in_ci
from tests.pools.contract import PoolContract

pytestmark = pytest.mark.cloud


@in_ci("ec2")
class TestClouds(PoolContract):
    @pytest.fixture
    def pool_config(self, cloud):
        yield cloud.pool()
        assert not cloud.alive
