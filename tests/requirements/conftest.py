import io
import zipfile

import pytest

from tests.rigs.servers import in_a_thread
from tests.sources.index import IndexServer, sha256


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("FARM_IMAGES", str(tmp_path / "images"))
    with in_a_thread(IndexServer()) as server:
        yield server


@pytest.fixture
def wheel(server):
    """Put a wheel on the index, and return its pin."""

    def wheel(file, *requires, python=">=3"):
        name, version = file.split("-")[:2]
        metadata = [
            "Metadata-Version: 2.1",
            f"Name: {name}",
            f"Version: {version}",
            f"Requires-Python: {python}",
        ]
        metadata += [f"Requires-Dist: {line}" for line in requires]
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(metadata) + "\n")
            archive.writestr("built-as", file)
        server.publish(file, stream.getvalue())
        return f"{file} {sha256(stream.getvalue())}"

    return wheel
