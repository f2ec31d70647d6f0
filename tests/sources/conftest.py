import os

import pytest

from farm.config.matrix.source import Source
from farm.inputs.package_index import PackageIndex
from farm.inputs.source import snapshot
from tests.rigs.git import repository
from tests.rigs.servers import in_a_thread
from tests.sources.index import IndexServer


@pytest.fixture(autouse=True)
def _plain_git(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def take(tmp_path, told):
    """Take a snapshot. `take.warnings` collects what the user is told."""

    def take(*, exclude=(), index=None, pinned=None, cache="cache", **source):
        return snapshot(
            Source(**source),
            base=tmp_path,
            cache=tmp_path / cache,
            exclude=exclude,
            index=index or PackageIndex(),
            pinned=pinned,
        )

    take.warnings = told.warnings
    return take


@pytest.fixture
def repo(tmp_path, real):
    return repository(tmp_path / "repo", {".gitignore": "*.o\nbuild/\n", "a.py": "a\n", "lib/b.py": "b\n"})


@pytest.fixture
def server():
    with in_a_thread(IndexServer()) as server:
        yield server
