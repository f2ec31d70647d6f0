import pytest

from tests.pools.contract import PoolContract

pytestmark = pytest.mark.kubernetes


class TestKubernetes(PoolContract):
    @pytest.fixture
    def pool_config(self, cluster):
        return cluster.config()
