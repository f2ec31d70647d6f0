"""Wheels that were never built, and an index on loopback that serves them."""

from contextlib import contextmanager

from tests.rigs.archives import zip_of
from tests.rigs.servers import in_a_thread
from tests.sources.index import IndexServer

LINUX = "manylinux_2_17_x86_64"


def wheel_bytes(file, *members, metadata=()):
    """A member is a name, or a name and its content."""
    name, version = file.split("-")[:2]
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *metadata]
    files = [(member, "") if isinstance(member, str) else member for member in members]
    files.append((f"{name}-{version}.dist-info/METADATA", "\n".join(lines) + "\n"))
    return zip_of(*((path, content, 0o644) for path, content in files))


def write_wheel(folder, file, *members, metadata=()):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / file).write_bytes(wheel_bytes(file, *members, metadata=metadata))
    return folder / file


class Releases(IndexServer):
    def add(self, file, *members, metadata=()):
        self.publish(file, wheel_bytes(file, *members, metadata=metadata))

    @property
    def downloads(self):
        return [path.removeprefix("/files/") for path in self.requests if path.startswith("/files/")]


@contextmanager
def index_of(farm):
    """After the block, the farm's index is down."""
    with in_a_thread(Releases()) as server:
        farm.sandbox("bubblewrap", f'[mirrors]\npypi = "{server.index.url}"\n')
        yield server
