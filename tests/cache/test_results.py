"""An action result is served only while all of its blobs can be."""

import itertools
import os
from pathlib import Path

import pytest

from farm.cache.disk import Disk
from farm.cache.results import is_complete
from tests.cache.client import KEY, served
from tests.cache.messages import digest, field
from tests.rigs.files import sha256


def named(content):
    """An OutputFile, a FileNode or a DirectoryNode."""
    return field(1, b"name") + field(2, digest(content))


TREE = field(1, field(1, named(b"in the root"))) + field(2, field(1, named(b"in a child")))
INNER = field(1, named(b"deep down"))
ROOT = field(2, named(INNER))
BLOBS = [b"file", TREE, b"in the root", b"in a child", ROOT, INNER, b"deep down", b"stdout", b"stderr"]
RESULT = b"".join(
    [
        field(2, named(b"file") + field(4, 1)),
        field(2, named(b"")),
        field(3, field(1, b"tree") + field(3, digest(TREE))),
        field(3, field(1, b"directories") + field(5, digest(ROOT))),
        field(4, 0),
        field(6, digest(b"stdout")),
        field(8, digest(b"stderr")),
        field(99, b"a field of a later version"),
    ]
)


def test_each_missing_blob_withholds_the_result(tmp_path):
    with served(tmp_path) as cache:
        cache.ask("PUT", f"/ac/{KEY}", RESULT)
        paths = [cache.upload(blob) for blob in BLOBS]
        for blob, path in zip(BLOBS, paths, strict=True):
            assert cache.ask("GET", f"/ac/{KEY}").content == RESULT
            cache.ask("DELETE", path)
            assert [cache.status(method, f"/ac/{KEY}") for method in ("GET", "HEAD")] == [404, 404], blob
            cache.upload(blob)
        Path(Disk(tmp_path, 0).blob(sha256(b"file"))).write_bytes(b"fi")
        assert cache.status("GET", f"/ac/{KEY}") == 404


def test_a_hit_keeps_its_blobs_from_eviction(tmp_path):
    with served(tmp_path, max_size=1_000_000) as cache:
        output = os.urandom(400_000)
        cache.upload(output)
        cache.ask("PUT", f"/ac/{KEY}", field(2, named(output)))
        newer = cache.upload(os.urandom(400_000))
        cache.ask("GET", f"/ac/{KEY}")
        cache.upload(os.urandom(400_000))
        assert (cache.status("GET", f"/ac/{KEY}"), cache.status("GET", newer)) == (200, 404)


@pytest.mark.parametrize(
    ("value", "status"),
    [
        (RESULT[:-1], 200),
        (b"\xcc\xac\x01" + RESULT, 200),
        (field(6, field(1, b"../usage") + field(2, 41)), 404),
        (field(3, field(3, digest(b"no tree"))), 404),
    ],
)
def test_other_values_are_opaque_and_false_digests_are_missing(tmp_path, value, status):
    with served(tmp_path) as cache:
        cache.upload(b"no tree")
        cache.ask("PUT", f"/ac/{KEY}", value)
        assert cache.status("GET", f"/ac/{KEY}") == status


def test_any_damaged_byte_gives_a_miss_or_an_opaque_value(tmp_path):
    verdicts = set()
    with (tmp_path / "result").open("w+b", buffering=0) as stream:
        for at, byte in itertools.product(range(len(RESULT)), [b"\x00", b"\x08", b"\xff"]):
            stream.seek(0)
            stream.write(RESULT[:at] + byte + RESULT[at + 1 :])
            verdicts.add(is_complete(stream, Disk(tmp_path, 0)))
    assert verdicts == {False, True}
