"""Ports on a host's loopback that lead to the controller's, and come back after a cut."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from paramiko import Channel, SSHException

from farm.errors import InfrastructureError, Refused
from farm.pools.ssh.connection import Connection
from farm.pools.ssh.streams import BROKEN, in_background, splice

_LOOPBACK = "127.0.0.1"
# Below the ports that Linux and Windows hand out by themselves.
_PORTS = range(20000, 30000)
_CANDIDATES = 8


class Tunnels:
    def __init__(self, host: str, connect: Callable[[], Connection], closed: threading.Event) -> None:
        self._host, self._connect, self._closed = host, connect, closed
        self._lock = threading.Lock()
        self._targets: dict[int, int] = {}
        """From a port of the host's to the controller's."""
        self._carriers: dict[int, Connection] = {}

    def open(self, port: int) -> int:
        with self._lock:
            if known := [remote for remote, target in self._targets.items() if target == port]:
                return known[0]
            connection = self._connect()
            # The choice follows from the port, so a resumed run comes to the one that its jobs know.
            for attempt in range(_CANDIDATES):
                remote = _PORTS[(port + attempt * 1237) % len(_PORTS)]
                if remote not in self._targets and self._listen(connection, remote):
                    if not self._targets:
                        in_background(self._maintain)
                    self._targets[remote] = port
                    return remote
        raise Refused(
            f"{self._host} does not forward ports, so builds cannot reach the embedded cache.",
            "Set AllowTcpForwarding in its sshd_config, or set cache.url, or pass --no-cache.",
        )

    def _listen(self, connection: Connection, remote: int) -> bool:
        try:
            with connection.requests:
                connection.transport.request_port_forward(_LOOPBACK, remote, self._accept)
        except BROKEN as error:
            if isinstance(error, SSHException) and connection.is_open:
                return False
            raise InfrastructureError(f"The connection to {self._host} broke.") from error
        self._carriers[remote] = connection
        return True

    def _maintain(self) -> None:
        while not self._closed.wait(1):
            try:
                with self._lock:
                    cut = [remote for remote, carrier in self._carriers.items() if not carrier.is_open]
                for remote in cut:
                    self._restore(remote)
            except Refused:
                return
            except InfrastructureError:
                continue

    def _restore(self, remote: int) -> None:
        connection = self._connect()
        with self._lock:
            if self._listen(connection, remote):
                return
        # The sshd of the old connection holds the port until it has cause to send, and finds nobody there.
        with suppress(*BROKEN):
            connection.dial(_LOOPBACK, remote).close()

    def _accept(self, channel: Channel, origin: tuple[str, int], server: tuple[str, int]) -> None:
        def serve() -> None:
            with suppress(*BROKEN, KeyError), channel:
                near = socket.create_connection((_LOOPBACK, self._targets[server[1]]))
                near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                splice(near, channel)

        in_background(serve)
