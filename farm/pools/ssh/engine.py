"""docker-py on a host's engine. No port or socket file is opened, so no other local user can reach it."""

import socket
from typing import Any

from docker import DockerClient
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.errors import DockerException
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from farm.errors import InfrastructureError, Refused
from farm.images.oci.engine import REQUEST_SECONDS
from farm.pools.ssh.connection import in_background, splice
from farm.pools.ssh.link import Link
from farm.sandboxes.base import MachineLost

_IDLE_CONNECTIONS = 4


def engine_of(link: Link) -> DockerClient:
    """It raises unless the engine answers now. Closing the client leaves the link open."""
    link.run("exit")  # So that a refusal is reported as itself.
    adapter = _Adapter(link)

    def client(version: str) -> DockerClient:
        made = DockerClient("unix:///unused", version=version, timeout=REQUEST_SECONDS)
        made.api.trust_env = False
        made.api.mount("http+docker://", adapter)
        return made

    try:
        return client(client(MINIMUM_DOCKER_API_VERSION).api.version(api_version=False)["ApiVersion"])
    except (DockerException, OSError) as error:
        adapter.close()
        raise _why_not(link) from error


def _why_not(link: Link) -> InfrastructureError:
    code, _, errors = link.run("docker version")
    said = errors.decode(errors="replace").strip()[-400:].rstrip(".")
    if code == 127:
        return Refused(f"{link.address} has no `docker` command.", "Install Docker 20.10 or later there.")
    if "permission denied" in said.lower():
        return Refused(f"{link.address} may not use Docker: {said}.", "Add the user to the group `docker`.")
    if code == 0:
        return InfrastructureError(
            f"`docker system dial-stdio` on {link.address} gave no usable answer.",
            "Check that the user's shell prints nothing when it starts.",
        )
    return InfrastructureError(f"Docker on {link.address} does not answer: {said}.", "Start it.")


class _Adapter(HTTPAdapter):
    def __init__(self, link: Link) -> None:
        super().__init__()

        class Dialled(HTTPConnection):
            def connect(self) -> None:
                self.sock = _dial(link)
                self.sock.settimeout(REQUEST_SECONDS)

        self._dialled = Dialled
        self._pool = self._new_pool()

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> HTTPConnectionPool:
        """One pool for all addresses, since each new connection costs a process on the host."""
        return self._pool

    def close(self) -> None:
        """Like docker-py's own adapters, it connects again if it is used after this."""
        used, self._pool = self._pool, self._new_pool()
        used.close()

    def _new_pool(self) -> HTTPConnectionPool:
        pool = HTTPConnectionPool("localhost", maxsize=_IDLE_CONNECTIONS)
        pool.ConnectionCls = self._dialled
        return pool


def _dial(link: Link) -> socket.socket:
    try:
        channel = link.start("docker system dial-stdio")
    except Refused as error:
        # It let us in before, so another machine has its address now, or it is being shut down.
        raise MachineLost(error.message, error.next_step) from error
    except InfrastructureError as error:
        raise ConnectionError(error.message) from error
    ours, theirs = socket.socketpair()
    in_background(lambda: splice(theirs, channel))
    return ours
