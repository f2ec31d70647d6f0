"""The example matrix on two hosts, into MinIO."""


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
