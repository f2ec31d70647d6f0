"""A real image registry on loopback."""

from contextlib import contextmanager

from tests.rigs.programs import program
from tests.rigs.servers import free_port, serving


def registry_config(folder, port):
    storage = f"storage: {{filesystem: {{rootdirectory: {folder}}}}}"
    return f"version: 0.1\n{storage}\nhttp: {{addr: '127.0.0.1:{port}'}}\n"


@contextmanager
def registry(folder):
    """Yields `127.0.0.1:PORT`. Engines speak plain HTTP to loopback with no setting."""
    port = free_port()
    config = folder / "registry.yml"
    config.write_text(registry_config(folder / "blobs", port))
    with serving([program("docker-registry"), "serve", config], port, folder / "registry.log"):
        yield f"127.0.0.1:{port}"
