"""What every store promises."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from farm.config.settings import StoreConfig
from farm.errors import InputError
from farm.store import open_store

LARGE = (16 << 20) + 12345


@pytest.fixture(params=["folder", pytest.param("minio", marks=pytest.mark.real), "gcs"])
def store_at(request, tmp_path):
    """Opens stores at prefixes of one folder or bucket."""
    if request.param == "folder":
        root, endpoint = "stores", None
    else:
        server = request.getfixturevalue("s3" if request.param == "minio" else "gcs")
        root, endpoint = server.new_bucket(), server.endpoint
    return lambda prefix: open_store(StoreConfig(url=f"{root}/{prefix}", endpoint=endpoint), tmp_path)


@pytest.fixture
def store(store_at):
    return store_at("nightly")


@pytest.fixture
def large(tmp_path):
    (path := tmp_path / "large.whl").write_bytes(Random(0).randbytes(LARGE))
    return path


def read(store, key, offset=0):
    return b"".join(store.open(key, offset))


def keys(store, folder=""):
    return [entry.key for entry in store.entries(folder)]


@pytest.mark.parametrize("key", ["run.json", "a b/torch-2+cu129%20#?&é.whl", "a/.hidden"])
def test_an_object_comes_back_as_last_written(store, key):
    store.put(key, b"first, and longer")
    store.put(key, b"second", "text/plain")
    assert read(store, key) == b"second"
    assert keys(store) == [key]
    entry = store.stat(key)
    assert (entry.key, entry.size) == (key, 6)
    assert entry.modified == pytest.approx(time.time(), abs=600)
    assert store.location(key).replace(os.sep, "/").endswith(f"/nightly/{key}")


def test_what_is_missing_is_no_error(store):
    for _ in ("while the store is empty", "beside a folder of that name"):
        assert store.open("a") is None
        assert store.open("a", 5) is None
        assert store.stat("a") is None
        assert store.read_versioned("a") is None
        assert not store.copy("a", "b")
        assert (keys(store, "b"), store.folders("b")) == ([], [])
        store.delete(["a"])
        store.put("a/inner", b"kept")
    assert store.stat("a/inner/deeper") is None
    assert keys(store, "a/inner") == []


def test_reading_from_an_offset(store):
    store.put("log", b"0123456789")
    store.put("empty", b"")
    assert [read(store, "log", offset) for offset in (0, 7, 10, 99)] == [b"0123456789", b"789", b"", b""]
    assert [read(store, "empty", offset) for offset in (0, 1)] == [b"", b""]
    assert store.read_versioned("empty")[0] == b""


def test_a_large_file_goes_in_pieces_and_is_copied(store, large):
    store.put("a/large.whl", large)
    assert store.copy("a/large.whl", "b/large.whl")
    store.put("a/large.whl", b"changed")
    chunks = list(store.open("b/large.whl"))
    assert b"".join(chunks) == large.read_bytes()
    assert max(map(len, chunks)) <= 8 << 20
    assert read(store, "b/large.whl", 12345) == large.read_bytes()[12345:]


def test_a_conditional_write_needs_the_current_version(store):
    assert store.put_if("index", b"one", None)
    assert not store.put_if("index", b"one", None)
    content, first = store.read_versioned("index")
    assert content == b"one"
    assert store.put_if("index", b"two", first)
    assert not store.put_if("index", b"three", first)
    content, second = store.read_versioned("index")
    assert content == b"two"
    store.delete(["index"])
    assert not store.put_if("index", b"four", second)
    assert keys(store) == []


def test_a_large_file_is_written_conditionally_too(store, large):
    store.put("taken.whl", b"published")
    assert not store.put_if("taken.whl", large, None)
    assert read(store, "taken.whl") == b"published"
    assert store.put_if("free.whl", large, None)
    assert store.stat("free.whl").size == LARGE


def test_racing_writers_lose_no_update(store_at):
    def count(store):
        for _ in range(5):
            while True:
                content, version = store.read_versioned("counter") or (b"0", None)
                if store.put_if("counter", b"%d" % (int(content) + 1), version):
                    break

    with ThreadPoolExecutor() as threads:
        list(threads.map(count, [store_at("shared"), store_at("shared")] * 2))
    assert read(store_at("shared"), "counter") == b"20"


def test_listings_are_sorted_and_stay_in_their_folder(store, store_at):
    names = ["runs/1/a/x", "runs/1/a-b/x", "runs/1/a.json", "runs/1/b", "runs/10/x", "runs/1.json", "top"]
    for name in names:
        store.put(name, name.encode())
    store_at("nightly-2").put("runs/2/x", b"another store's")
    assert keys(store) == sorted(names)
    assert keys(store, "runs/1") == keys(store, "runs/1/") == sorted(names[:4])
    assert [entry.size for entry in store.entries("runs/10")] == [len("runs/10/x")]
    assert store.folders("") == ["runs"]
    assert store.folders("runs") == ["1", "10"]
    assert store.folders("runs/1") == ["a", "a-b"]


def test_more_objects_than_one_request_takes(store):
    names = [f"{number:04}" for number in range(1003 if store.location().startswith("s3:") else 103)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: store.put(f"runs/{name}/run.json", b"{}"), names))
    assert store.folders("runs") == names
    assert len(keys(store, "runs")) == len(names)
    store.delete(key for key in keys(store, "runs")[1:])
    assert store.folders("runs") == names[:1]


@pytest.mark.parametrize("key", ["", "../x", "a/../../x", "/x", "a//b", "a/./b", "..\\x", "a\0", "a\nb"])
def test_a_key_cannot_leave_the_store(store, key):
    store.put("a", b"kept")
    for use in (
        lambda: store.put(key, b"x"),
        lambda: store.put_if(key, b"x", None),
        lambda: store.open(key),
        lambda: store.stat(key),
        lambda: store.read_versioned(key),
        lambda: store.copy("a", key),
        lambda: store.copy(key, "b"),
        lambda: store.delete([key]),
        lambda: store.folders(key or ".."),
        lambda: keys(store, key or ".."),
    ):
        with pytest.raises(InputError, match="cannot name anything"):
            use()
    assert keys(store) == ["a"]
