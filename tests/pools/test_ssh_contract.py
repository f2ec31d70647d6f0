import pytest

from tests.pools.contract import PoolContract


class TestSsh(PoolContract):
    @pytest.fixture
    def pool_config(self, rack, tiny_disk):
        rack.add(disk=tiny_disk)
        return rack.table()
