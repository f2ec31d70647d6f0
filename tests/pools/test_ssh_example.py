"""Builds on two hosts, into MinIO."""

import pytest

from tests.rigs.tiny import MAKE, in_tiny_image

pytestmark = pytest.mark.real

# Each cell leaves a value in the cache, and waits for the other's.
MEET = """
import json, os, time, urllib.error, urllib.request

server = json.load(open("/farm/job/attempt.json"))["cache"]["bazel"]

def ask(n, value=None):
    url, headers = f"{server['url']}/ac/{n:064}", {"Authorization": server["authorization"]}
    urllib.request.urlopen(urllib.request.Request(url, value, headers, method="PUT" if value else "GET"))

ask(own := int(os.environ["FARM_N"]), b"here")
for _ in range(1200):
    try:
        ask(3 - own)
        break
    except urllib.error.HTTPError:
        time.sleep(0.1)
else:
    raise SystemExit("the other cell never came")
"""


def test_two_hosts_meet_in_the_cache_and_give_the_local_wheels(farm, rack, minio, tiny_disk):
    farm.write("meet.py", MEET)
    in_tiny_image(farm, ["python meet.py", f"{MAKE} --text $FARM_N"], axes="n = [1, 2]")
    local = farm.sandbox("bubblewrap", "slots = 2").submit().digests
    rack.add(2, disk=tiny_disk)
    farm.write("config.toml", minio.store_table() + rack.table())
    farm.env |= minio.environment | {"FARM_HOME": str(farm.home.with_name("empty"))}
    ended = farm.submit()
    assert len({machine["description"] for machine in ended.json["machines"]}) == 2
    assert ended.digests == local
    farm("fetch", "latest", "-o", "fetched")
    assert (len(list(farm.project.glob("fetched/*/*.whl"))), rack.is_clean()) == (2, True)


@pytest.mark.long
def test_two_hosts_share_the_cache_and_give_the_local_wheels(farm, rack, minio, example_disk, local_digests):
    store = minio.store_table()
    farm.use_example().env.update(minio.environment)
    # The second host joins later, so what it finds in the cache can only have come from the first.
    rack.add(disk=example_disk)
    farm.write("config.toml", store + rack.table("slots = 2"))
    farm.submit("--only", "cp312-*")
    rack.add(disk=example_disk)
    farm.write("config.toml", store + rack.table())
    ended = farm.submit()

    cells = [cell for cell in ended.cells.values() if not cell["reused"]]
    one, other = (cell["spans"][0] for cell in cells)
    hosts = {machine["name"]: machine["description"] for machine in ended.json["machines"]}
    assert hosts[one["machine"]] != hosts[other["machine"]]
    assert max(one["started"], other["started"]) < min(one["ended"], other["ended"])
    assert all(cell["cache"]["hits"] for cell in cells)

    assert ended.digests == local_digests
    farm("fetch", "latest", "-o", "fetched")
    assert len(list(farm.project.glob("fetched/*/*.whl"))) == 4
    assert rack.is_clean()
