"""The example matrix on two hosts at once, into MinIO."""

from itertools import combinations

from tests.rigs.example import example_disk, local_digests


def test_two_hosts_share_the_cache_and_give_the_local_wheels(farm, rack, minio, tmp_path_factory):
    rack.add(2, disk=example_disk(tmp_path_factory))
    farm.env |= minio.environment
    farm.use_example().write("config.toml", minio.store_table() + rack.table())
    ended = farm.submit()
    assert len(ended.digests) == 4
    assert ended.digests == local_digests(tmp_path_factory)
    assert rack.is_clean()
    farm("fetch", "latest", "-o", "fetched")
    assert len(list(farm.project.glob("fetched/*/*.whl"))) == 4

    hosts = {machine["name"]: machine["description"] for machine in ended.json["machines"]}
    builds = [{**cell["spans"][0], **cell["cache"]["bazel"]} for cell in ended.cells.values()]
    builds.sort(key=lambda build: build["started"])
    assert any(later["started"] < earlier["ended"] for earlier, later in combinations(builds, 2))
    # What a host's first build finds in the cache can only have come from the other host.
    first_builds = {hosts[build["machine"]]: build for build in reversed(builds)}
    assert len(first_builds) == 2
    assert any(build["hits"] for build in first_builds.values()), builds
