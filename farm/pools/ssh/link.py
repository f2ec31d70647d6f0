"""The way to one host: as many SSH connections as it takes, made again whenever they are needed."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from paramiko import Channel, ChannelException, SFTPClient, SSHException

from farm.errors import InfrastructureError, Refused, ignoring
from farm.pools.ssh.address import Address
from farm.pools.ssh.connection import BROKEN, Connection, copy, in_background, splice

# sshd allows ten by default, and frees one a moment after it is closed.
_SESSIONS = 8
_LOOPBACK = "127.0.0.1"
# Below the ports that Linux and Windows hand out by themselves.
_PORTS = range(20000, 30000)
_CANDIDATES = 8


class Link:
    """It connects when first used. Any thread may call it.

    A call that meets a cut raises `InfrastructureError` and is not repeated, since only the caller knows
    whether that is safe. The next call connects again. A wrong host key or login raises `Refused`.
    """

    def __init__(self, address: Address) -> None:
        self.address = address
        self._lock = threading.RLock()
        self._connections: list[Connection] = []
        self._most_sessions = _SESSIONS
        self._failure: InfrastructureError | None = None
        self._closed = threading.Event()
        self._tunnels = _Tunnels(str(address), self._any_connection, self._closed)

    def run(self, command: str) -> tuple[int, bytes, bytes]:
        """The exit code, standard output and standard error of a command for the login shell."""
        out, errors = list[bytes](), list[bytes]()
        channel = self.start(command)
        with suppress(*BROKEN):
            channel.shutdown_write()
        listener = in_background(lambda: copy(channel.recv_stderr, errors.append))
        copy(channel.recv, out.append)
        listener.join()
        code = channel.recv_exit_status()
        with suppress(*BROKEN):
            channel.close()
        if code == -1:
            raise InfrastructureError(f"A command on {self.address} was cut off.")
        return code, b"".join(out), b"".join(errors)

    def start(self, command: str) -> Channel:
        """The channel of a running command. The caller closes it."""
        with self._errors():
            channel = self._session()
            channel.exec_command(command)
        return channel

    def sftp(self) -> SFTPClient:
        """The caller closes it. After a cut its methods raise one of `BROKEN`."""
        with self._errors():
            channel = self._session()
            channel.invoke_subsystem("sftp")
            return SFTPClient(channel)

    def reverse(self, port: int) -> int:
        """A port on the host's loopback that leads to that one on the controller's, until `close`."""
        return self._tunnels.open(port)

    def close(self) -> None:
        self._closed.set()
        for connection in self._connections:
            connection.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except BROKEN as error:
            reason = str(error).rstrip(".") or "it hung up"
            raise InfrastructureError(f"The connection to {self.address} broke: {reason}.") from error

    def _session(self) -> Channel:
        with self._turn():
            while True:
                roomy = (c for c in self._connections if c.is_open and _in_use(c) < self._most_sessions)
                connection = (found := next(roomy, None)) or self._connect()
                try:
                    channel = connection.transport.open_session(timeout=3 * self.address.silence)
                except ChannelException as error:
                    if not found:
                        advice = "Check MaxSessions in its sshd_config."
                        raise Refused(f"{self.address} runs no commands.", advice) from error
                    if not _in_use(connection):
                        raise
                    self._most_sessions = _in_use(connection)
                else:
                    connection.sessions.append(channel)
                    return channel

    def _any_connection(self) -> Connection:
        with self._turn():
            return next((c for c in self._connections if c.is_open), None) or self._connect()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Those who waited behind a failed attempt share its failure, and do not each wait as long again."""
        before = self._failure
        with self._lock:
            if (failure := self._failure) and failure is not before:
                raise type(failure)(failure.message, failure.next_step)
            yield

    def _connect(self) -> Connection:
        if not self._closed.is_set():
            try:
                connection = Connection(self.address)
            except InfrastructureError as error:
                self._failure = error
                raise
            self._connections = [*(c for c in self._connections if c.is_open), connection]
            if not self._closed.is_set():
                return connection
            connection.close()
        raise InfrastructureError(f"The connection to {self.address} has been closed.")


def _in_use(connection: Connection) -> int:
    connection.sessions = [channel for channel in connection.sessions if not channel.closed]
    return len(connection.sessions)


class _Tunnels:
    """Ports on a host's loopback that lead to the controller's, and come back after a cut."""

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
            with self._lock:
                cut = [remote for remote, carrier in self._carriers.items() if not carrier.is_open]
            with ignoring(InfrastructureError):
                try:
                    for remote in cut:
                        self._restore(remote)
                except Refused:
                    return

    def _restore(self, remote: int) -> None:
        connection = self._connect()
        with self._lock:
            if self._listen(connection, remote):
                return
        # The sshd of the old connection holds the port until it has cause to send, and finds nobody there.
        with ignoring(*BROKEN):
            connection.dial(_LOOPBACK, remote).close()

    def _accept(self, channel: Channel, origin: tuple[str, int], server: tuple[str, int]) -> None:
        def serve() -> None:
            with ignoring(*BROKEN, KeyError), channel:
                near = socket.create_connection((_LOOPBACK, self._targets[server[1]]))
                near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                splice(near, channel)

        in_background(serve)
