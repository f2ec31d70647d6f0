"""Which tests may use more than Python, and the guard that holds the others to that."""

import atexit
import os
import shutil
import socket
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

_REAL_MARKERS = ("cloud", "hardware", "kubernetes", "terraform", "windows")
_REAL_FIXTURES = {"real", "buildgrid", "example_disk", "gate", "minio", "rack", "tiny_disk"}
_GUARDED = "FARM_TESTS_ONLY_PYTHON"


@pytest.fixture(scope="session")
def real():
    """A fixture that needs a rig asks for this one, which marks all its tests as `real`."""


def long_but(*kept, of):
    """Parameters, of which CI runs only those that are kept."""
    return [each if each in kept else pytest.param(each, marks=pytest.mark.long) for each in of]


def mark(item):
    if _REAL_FIXTURES & {*item.fixturenames} or any(map(item.get_closest_marker, _REAL_MARKERS)):
        item.add_marker(pytest.mark.real)


def is_default(item):
    return not (item.get_closest_marker("real") or item.get_closest_marker("long"))


def need_real(what):
    if os.environ.get(_GUARDED):
        pytest.fail(f"This test needs {what}. Mark it with @pytest.mark.real.")


@cache
def _scratch():
    folder = Path(tempfile.mkdtemp(prefix="farm-tests-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def refusing_address():
    """A port that this process holds, and on which it never listens."""
    held = socket.socket()
    atexit.register(held.close)
    held.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def only_python():
    """No program, engine or downloaded image is to be found, and no server but those on loopback."""
    folder, proxy = _scratch(), f"http://{refusing_address()}"
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
            patch.delenv(name)
        for name, value in {
            _GUARDED: "1",
            "PATH": folder / "no-programs",
            "DOCKER_HOST": f"unix://{folder}/no-engine",
            "FARM_IMAGES": folder / "images",
            "HTTP_PROXY": proxy,
            "HTTPS_PROXY": proxy,
            "NO_PROXY": "127.0.0.1,localhost,::1",
        }.items():
            patch.setenv(name, str(value))
        yield
