"""What only a folder store can get wrong, and how a store is chosen."""

import os
import subprocess
import sys

import pytest

from farm.config.settings import StoreConfig
from farm.errors import InputError, Refused
from farm.store import open_store
from farm.store.folder import FolderStore
from tests.rigs.disks import on_a_small_disk

PRELUDE = """
import sys
from pathlib import Path
from farm.store.folder import FolderStore
store = FolderStore(Path(sys.argv[1]))
"""


def script(text, folder):
    return [sys.executable, "-c", PRELUDE + text, folder]


def test_where_the_folder_is(tmp_path, monkeypatch):
    monkeypatch.setenv("FARM_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    for url, expected in {
        None: "home/store",
        "out": "project/out",
        "~/out": "me/out",
        (tmp_path / "a b").as_uri(): "a b",
    }.items():
        store = open_store(StoreConfig(url=url), tmp_path / "project")
        assert (store.location(), store.folders("")) == (str(tmp_path / expected), [])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"url": "https://me:secret@example.com/wheels"}, "no kind of store"),
        ({"url": "s3://"}, "store.url"),
        ({"url": "s3://me:secret@wheels"}, "store.url"),
        ({"url": "gs://wheels/../other"}, "store.url"),
        ({"url": "file://host/wheels"}, "store.url"),
        ({"url": "~nobody-of-this-name/wheels"}, "store.url"),
        ({"url": "s3://wheels", "endpoint": "127.0.0.1:9000"}, "store.endpoint"),
        ({"url": "s3://wheels", "endpoint": "http://127.0.0.1:port"}, "store.endpoint"),
        ({"url": "s3://wheels", "endpoint": "http://me:secret@127.0.0.1"}, "store.endpoint"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, settings, named):
    with pytest.raises(InputError, match=named) as raised:
        open_store(StoreConfig.model_construct(**settings), tmp_path)
    assert "secret" not in str(raised.value)


def test_a_folder_store_loads_no_sdk(tmp_path):
    check = "store.put('a', b''); assert not {'boto3', 'google', 'requests'} & sys.modules.keys()"
    subprocess.run(script(check, tmp_path), check=True)


def test_copies_share_no_bytes(tmp_path):
    (wheel := tmp_path / "wheel").write_bytes(b"good")
    store = FolderStore(tmp_path / "store")
    store.put("first", wheel)
    store.copy("first", "second")
    (tmp_path / "store/first").write_bytes(b"evil")
    assert wheel.read_bytes() == store.read_versioned("second")[0] == b"good"


def test_a_link_does_not_lead_out(tmp_path):
    store = FolderStore(tmp_path / "store")
    store.put("a", b"")
    (tmp_path / "private").write_text("kept")
    (tmp_path / "store/link").symlink_to(tmp_path)
    for use in (store.open, lambda key: store.put(key, b""), lambda key: store.delete([key])):
        with pytest.raises(Refused, match="leads out of the store"):
            use("link/private")
    assert [entry.key for entry in store.entries("")] == ["a"]
    assert (tmp_path / "private").read_text() == "kept"


def test_processes_lose_no_update(tmp_path):
    count = """
for _ in range(30):
    while True:
        content, version = store.read_versioned("a/counter") or (b"0", None)
        if store.put_if("a/counter", b"%d" % (int(content) + 1), version):
            break
"""
    writers = [subprocess.Popen(script(count, tmp_path)) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert (tmp_path / "a/counter").read_bytes() == b"90"


@pytest.mark.real
def test_a_full_disk_is_named_and_loses_nothing(tmp_path):
    fill = """
store.put("wheel", b"old")
try:
    store.put("wheel", bytes(2 << 20))
finally:
    store.put("log", bytes(900_000))
    print(store.read_versioned("wheel")[0])
"""
    done = subprocess.run(on_a_small_disk(tmp_path, script(fill, tmp_path)), capture_output=True, text=True)
    assert f"Refused: The disk of the store at {tmp_path} is full" in done.stderr
    assert done.stdout == "b'old'\n"


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "store").touch()
    with pytest.raises(Refused, match=r"store\.url"):
        FolderStore(tmp_path / "store").put("a", b"")


def test_what_a_killed_writer_left_is_hidden_and_later_removed(tmp_path):
    store = FolderStore(tmp_path)
    old, fresh = tmp_path / ".farm-partial-old", tmp_path / ".farm-partial-fresh"
    old.touch()
    fresh.touch()
    os.utime(old, (0, 0))
    assert list(store.entries("")) == []
    store.put("a", b"")
    assert (old.exists(), fresh.exists()) == (False, True)
