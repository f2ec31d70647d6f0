"""An entry that has changed on the disk is a miss."""

from pathlib import Path

import pytest

from farm.cache.disk import Disk, Usage, without_digest
from tests.cache.client import KEY, noise, served
from tests.cache.messages import digest, field
from tests.rigs.files import sha256

DAMAGE = {
    "first byte": lambda data: bytes([data[0] ^ 1]) + data[1:],
    "last byte": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
    "cut": lambda data: data[:-40],
    "longer": lambda data: data + b"x",
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", ["ac", "cas"])
def test_a_damaged_entry_is_removed_and_can_be_stored_again(tmp_path, kind, damage):
    with served(tmp_path) as cache:
        for size in (100, 1 << 20):
            content = b"\xcc\xac\x01" + noise(size)
            path = f"/{kind}/{sha256(content)}"
            cache.ask("PUT", path, content)
            assert cache.ask("GET", path).content == content
            (file,) = tmp_path.glob(f"{kind}/*/*")
            file.write_bytes(DAMAGE[damage](file.read_bytes()))
            assert (cache.status("GET", path), file.exists()) == (404, False)
            cache.ask("PUT", path, content)
            assert cache.ask("GET", path).content == content
            cache.ask("DELETE", path)


def test_a_result_under_another_key_is_a_miss(tmp_path):
    disk, other = Disk(tmp_path, 0), sha256(b"another action")
    with served(tmp_path) as cache:
        for key in (KEY, other):
            cache.ask("PUT", f"/ac/{key}", key.encode())
        Path(disk.result("", KEY)).replace(disk.result("", other))
        assert cache.status("GET", f"/ac/{other}") == 404


def test_a_result_is_withheld_if_a_blob_of_it_is_damaged(tmp_path):
    with served(tmp_path) as cache:
        cache.upload(b"right")
        cache.ask("PUT", f"/ac/{KEY}", field(6, digest(b"right")))
        assert cache.status("GET", f"/ac/{KEY}") == 200
        Path(Disk(tmp_path, 0).blob(sha256(b"right"))).write_bytes(b"wrong")
        assert cache.status("GET", f"/ac/{KEY}") == 404


def test_a_result_of_an_earlier_version_is_served_until_it_is_replaced(tmp_path):
    disk = Disk(tmp_path, 0)
    old = Path(without_digest(disk.result("", KEY)))
    old.parent.mkdir(parents=True)
    old.write_bytes(b"\xccold")
    with served(tmp_path) as cache:
        assert cache.ask("GET", f"/ac/{KEY}").content == b"\xccold"
        cache.ask("PUT", f"/ac/{KEY}", b"\xccnew")
        assert cache.ask("GET", f"/ac/{KEY}").content == b"\xccnew"
    assert disk.usage() == Usage(size=4096, entries=1)
