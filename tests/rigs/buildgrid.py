"""A real gRPC cache: BuildGrid's CAS, action cache and capabilities, in memory."""

import pytest

from tests.rigs.programs import program
from tests.rigs.servers import free_port, serving

CONFIG = """
server:
  - !channel
    address: "127.0.0.1:{port}"
    insecure-mode: true
authorization:
  method: none
monitoring:
  enabled: false
thread-pool-size: 200
storages:
  - !lru-storage &blobs
    size: 1GB
caches:
  - !lru-action-cache &results
    storage: *blobs
    max-cached-refs: 10000
instances:
  - name: ""
    services:
      - !action-cache
        cache: *results
      - !cas
        storage: *blobs
      - !bytestream
        storage: *blobs
"""


@pytest.fixture
def buildgrid(tmp_path_factory):
    """The address `grpc://127.0.0.1:PORT` of an empty cache, whose instance name is empty too."""
    folder = tmp_path_factory.mktemp("buildgrid")
    port, config = free_port(), folder / "buildgrid.yml"
    config.write_text(CONFIG.format(port=port))
    with serving([program("bgd"), "server", "start", config], port, folder / "buildgrid.log"):
        yield f"grpc://127.0.0.1:{port}"
