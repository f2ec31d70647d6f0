"""The controller checks its copies of stored files, and stores no damaged source."""

from types import SimpleNamespace

import pytest

from farm.errors import InfrastructureError
from farm.execution.cell.files import CellFiles
from farm.files import checksum_file, write_checksum
from farm.inputs.source.stored import Sources
from farm.model.records import StoredFile
from farm.store.folder import FolderStore
from farm.store.runs import Runs, source_key
from tests.rigs.files import sha256


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setenv("FARM_IMAGES", str(tmp_path / "images"))
    return Runs(FolderStore(tmp_path / "store"))


def fetched(runs):
    return Sources(runs).fetch(["digest"])[0]


@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_damaged_copy_of_a_stored_source_is_fetched_again(runs, has_checksum):
    runs.store.put(source_key("digest"), b"right")
    runs.store.put(source_key("digest") + ".sha256", sha256(b"right").encode())
    copy = fetched(runs)
    copy.write_bytes(b"wrong")
    if not has_checksum:
        checksum_file(copy).unlink()
    assert fetched(runs).read_bytes() == b"right"


def test_a_source_that_is_damaged_on_its_way_to_the_store_gets_no_checksum(runs, tmp_path):
    archive, sources = tmp_path / "digest.tar", Sources(runs)
    sources.pin(SimpleNamespace(digest="digest", archive=lambda: archive))
    write_checksum(archive, sha256(b"right"))
    archive.write_bytes(b"wrong")
    with pytest.raises(InfrastructureError, match="changed while it was being stored"):
        sources.store("digest")
    assert not runs.store.stat(source_key("digest") + ".sha256")
    archive.write_bytes(b"right")
    sources.store("digest")
    assert fetched(runs).read_bytes() == b"right"


def test_a_damaged_copy_of_a_cells_wheel_is_fetched_again(runs, tmp_path):
    files = CellFiles(runs, "run", "cell", tmp_path / "cell")
    runs.store.put(files.key("a.whl"), b"right")
    result = SimpleNamespace(wheels=[StoredFile(name="a.whl", sha256=sha256(b"right"), size=5)])
    files.wheels(result)[0].write_bytes(b"wrong")
    assert files.wheels(result)[0].read_bytes() == b"right"
