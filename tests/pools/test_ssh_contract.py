from contextlib import closing

import pytest

from tests.pools.contract import PoolContract
from tests.rigs.rack import Rack

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def pool_config(tmp_path_factory, tiny_disk):
    """One host will do, since each test is a run of its own."""
    with closing(Rack(tmp_path_factory.mktemp("rack"))) as rack:
        rack.add(disk=tiny_disk)
        yield rack.table()


class TestSsh(PoolContract):
    pass
