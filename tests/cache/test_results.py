"""An action result is served only while all of its blobs can be."""

import itertools
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from farm.cache.disk import Disk
from farm.cache.results import is_complete
from tests.cache.client import KEY, noise, served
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
        output = noise(400_000)
        cache.upload(output)
        cache.ask("PUT", f"/ac/{KEY}", field(2, named(output)))
        newer = cache.upload(noise(400_000))
        cache.ask("GET", f"/ac/{KEY}")
        cache.upload(noise(400_000))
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
            verdicts.add(is_complete(stream, Disk(tmp_path, 0), len(RESULT)))
    assert verdicts == {False, True}


NUMBERS = st.integers(1, 8) | st.integers(1, 2**29 - 1)
LEAVES = st.integers(0, 2**64 - 1) | st.binary(max_size=200) | st.just(digest(b"absent"))


def encoded(fields):
    return b"".join(field(*each) for each in fields)


@given(
    st.recursive(
        st.binary(), lambda inner: st.lists(st.tuples(NUMBERS, LEAVES | inner)).map(encoded), max_leaves=8
    )
)
def test_any_value_gets_a_verdict_that_fields_of_later_versions_do_not_change(tmp_path_factory, data):
    folder = tmp_path_factory.getbasetemp() / "verdicts"
    folder.mkdir(exist_ok=True)

    def verdict(value):
        (folder / "result").write_bytes(value)
        with (folder / "result").open("rb") as stream:
            return is_complete(stream, Disk(folder, 0), len(value))

    assert verdict(data) is verdict(field(99, b"later") + data)
