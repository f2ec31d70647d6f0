"""A layer is checked against its manifest, and assembled again if it differs."""

import os
import shutil
import time
from pathlib import Path

import pytest

from farm.images.conda import manifest
from farm.images.conda import packages as conda
from farm.images.conda.bubblewrap import bubblewrap
from farm.images.conda.once import made_once, remove_set_aside
from tests.rigs.files import overwrite, write_files
from tests.rigs.waiting import wait_until


def listing(folder):
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
    }


@pytest.fixture
def layer(tmp_path, monkeypatch, told):
    monkeypatch.setenv("FARM_IMAGES", str(tmp_path / "images"))

    def fill(folder):
        layer.fills += 1
        write_files(folder, {"bin/tool": "right", "lib/a": "a"})
        (folder / "bin/tool").chmod(0o755)
        (folder / "bin/alias").symlink_to("tool")

    def layer():
        return made_once("digest", fill)

    layer.fills, layer.warnings = 0, told.warnings
    return layer


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("bin/tool", overwrite, "bin/tool has changed"),
        ("bin/tool", lambda path: path.chmod(0o644), "bin/tool has changed"),
        ("bin/alias", lambda path: (path.unlink(), path.symlink_to("other")), "bin/alias has changed"),
        ("lib/a", lambda path: (path.unlink(), path.mkdir()), "lib/a has changed"),
        ("lib", shutil.rmtree, "lib is missing"),
        ("lib/b", Path.touch, "lib/b does not belong"),
        ("../../manifests/digest", lambda path: path.write_bytes(path.read_bytes() + b"\n"), "its manifest"),
    ],
)
def test_a_damaged_layer_is_assembled_again(layer, name, damage, words):
    sound = listing(layer())
    assert sorted(sound) == ["bin", "bin/alias", "bin/tool", "lib", "lib/a"]
    damage(layer() / name)
    assert listing(layer()) == listing(layer()) == sound
    (warning,) = layer.warnings
    assert (layer.fills, words in warning) == (2, True)


def test_only_files_whose_state_has_changed_are_hashed_again(layer, tmp_path, monkeypatch):
    folder, hashed, real = layer(), [], manifest.sha256_of_file
    monkeypatch.setattr(manifest, "sha256_of_file", lambda path: hashed.append(path.name) or real(path))

    def hashes_nothing():
        hashed.clear()
        layer()
        return not hashed

    wait_until(hashes_nothing, "the files are older than a tick of the clock")
    (tmp_path / "link").hardlink_to(folder / "lib/a")
    layer()
    assert hashed == ["a"]
    wait_until(hashes_nothing, "the new state is noted")
    assert layer.fills == 1


def test_a_replaced_layer_stays_for_the_builds_that_have_it(layer):
    (layer() / "bin/tool").write_text("wrong")
    mounted = os.open(layer(), os.O_RDONLY)
    (layer() / "lib/a").touch()
    try:
        assert layer.fills == 2
        remove_set_aside(before=time.time() - 3600)
        assert sorted(os.listdir(mounted)) == ["bin", "lib"]  # noqa: PTH208
    finally:
        os.close(mounted)
    remove_set_aside(before=time.time() + 1)
    assert list(layer().parent.iterdir()) == [layer()]


def test_a_layer_with_no_manifest_gets_one(layer, tmp_path):
    layer()
    shutil.rmtree(tmp_path / "images/manifests")
    (layer() / "bin/tool").write_text("wrong")
    assert layer.fills == 1
    assert (layer() / "bin/tool").read_text() == "right"


def test_a_borrowed_layer_is_checked_and_never_changed(layer, tmp_path, monkeypatch):
    theirs = layer()
    (tmp_path / "ours/layers").mkdir(parents=True)
    (tmp_path / "ours/layers/digest").symlink_to(theirs)
    (theirs / "bin/tool").write_text("wrong")
    monkeypatch.setenv("FARM_IMAGES", str(tmp_path / "ours"))
    assert (layer() / "bin/tool").read_text() == "right"
    assert (layer() / "lib/a").read_text() == "a"
    assert ((theirs / "bin/tool").read_text(), layer.fills) == ("wrong", 2)
    assert list(theirs.parent.iterdir()) == [theirs]


def test_a_damaged_bubblewrap_is_installed_again(layer, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(conda, "install", lambda _, folder, *__: write_files(folder, {"bin/bwrap": "right"}))
    bubblewrap().write_text("wrong")
    assert bubblewrap().read_text() == "right"
