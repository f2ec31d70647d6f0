"""One SSH connection, which ends by itself when the host falls silent, and copying to and from it."""

import errno
import logging
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import fabric  # type: ignore[import-untyped]
from paramiko import Channel, SSHConfig, SSHException, Transport
from paramiko.ssh_exception import IncompatiblePeer

from farm.calls import logged
from farm.errors import InfrastructureError, Refused, ignoring
from farm.pools.ssh.address import Address, KnownHostKeys, Login

# With no handler, Python would print paramiko's tracebacks.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

_WINDOW = 16 << 20
BROKEN = (OSError, EOFError, SSHException)
# What four SSH packets hold. paramiko copies the rest of a buffer for each packet that it sends.
PIECE = 4 * (32768 - 64)


def in_background(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def copy(read: Callable[[int], bytes], write: Callable[[bytes], object]) -> None:
    """Until the data ends or either side breaks."""
    with suppress(*BROKEN, ValueError):
        while data := read(PIECE):
            write(data)


def splice(near: socket.socket, far: Channel) -> None:
    """Carry bytes both ways until the far side has no more, and close both."""

    def outwards() -> None:
        copy(near.recv, far.sendall)
        with suppress(*BROKEN):
            far.shutdown_write()

    with near:
        sender = in_background(outwards)
        copy(far.recv, near.sendall)
        with suppress(OSError):
            near.shutdown(socket.SHUT_RDWR)
        with suppress(*BROKEN):
            far.close()
        sender.join()


class Connection:
    def __init__(self, address: Address) -> None:
        self.sessions: list[Channel] = []
        self.requests = threading.Lock()
        """paramiko can wait for the answer to only one global request at a time."""
        self._address = address
        self._ended = threading.Event()
        self._parts = ExitStack()
        try:
            with logged("SSH connect", str(address)):
                self.transport = self._open()
        except BaseException as error:
            self.close()
            if isinstance(error, IncompatiblePeer):
                raise Refused(f"{address} and wheelfarm share no SSH algorithm: {error}.") from error
            if isinstance(error, (*BROKEN, UnicodeError)):
                reason = getattr(error, "strerror", None) or str(error) or "it hung up"
                raise InfrastructureError(
                    f"Could not connect to {address}: {reason.rstrip('.')}.", "Check that `ssh` reaches it."
                ) from error
            raise
        in_background(self._keep_alive)

    @property
    def is_open(self) -> bool:
        return self.transport.is_active() and self.transport.is_alive()

    def close(self) -> None:
        self._ended.set()
        with ignoring(*BROKEN):
            self._parts.pop_all().close()

    def dial(self, host: str, port: int) -> Channel:
        """A TCP connection that starts at the host."""
        origin = ("127.0.0.1", 0)
        return self.transport.open_channel(
            "direct-tcpip", (host, port), origin, timeout=self._address.silence
        )

    def _open(self) -> Transport:
        address = self._address
        check = KnownHostKeys(address)

        def new_transport(wire: Any, **options: Any) -> Transport:
            transport = Transport(wire, default_window_size=_WINDOW, **options)
            offer = transport.get_security_options()
            # A host has several keys, and must show one that is known.
            offer.key_types = sorted(offer.key_types, key=lambda name: not check.has_kind(name))
            # GCM needs no separate digest, which makes it the quickest.
            offer.ciphers = sorted(offer.ciphers, key=lambda name: "gcm" not in name)
            return transport

        options = {
            "sock": _Watched(self._wire(), address.silence),
            "transport_factory": new_transport,
            "auth_strategy": Login(address),
            "compress": address.compress,
            "banner_timeout": address.silence,
            "auth_timeout": 120,
        }
        # Fabric would follow ProxyJump without checking keys, so it gets no files and a ready socket.
        config = fabric.Config(lazy=True, ssh_config=SSHConfig())
        connection = fabric.Connection(
            address.host, address.user, address.port, config=config, connect_kwargs=options
        )
        connection.client.set_missing_host_key_policy(check)
        self._parts.callback(connection.client.close)
        connection.open()
        transport: Transport = connection.transport
        return transport

    def _wire(self) -> socket.socket | Channel:
        address = self._address
        if address.jump:
            jump = Connection(address.jump)
            self._parts.callback(jump.close)
            return jump.dial(address.host, address.port)
        if address.proxy_command:
            return self._through(address.proxy_command)
        wire = socket.create_connection((address.host, address.port), address.silence / 2)
        self._parts.enter_context(wire)
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return wire

    def _through(self, command: str) -> socket.socket:
        """paramiko's own ProxyCommand spins when the command ends, and does not work on Windows."""
        pipe = subprocess.PIPE
        proxy = subprocess.Popen(command, shell=True, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        ours, theirs = socket.socketpair()

        def send(data: bytes) -> None:
            assert proxy.stdin
            proxy.stdin.write(data)
            proxy.stdin.flush()

        def receive() -> None:
            copy(proxy.stdout.read1, theirs.sendall)  # type: ignore[union-attr]
            with suppress(OSError):
                theirs.shutdown(socket.SHUT_RDWR)

        def serve() -> None:
            with suppress(OSError), theirs, proxy:
                in_background(receive)
                copy(theirs.recv, send)
                assert proxy.stdin
                proxy.terminate()
                proxy.stdin.close()

        in_background(serve)
        return self._parts.enter_context(ours)

    def _keep_alive(self) -> None:
        with ignoring(*BROKEN):
            while not self._ended.wait(self._address.silence / 5) and self.is_open:
                with self.requests:
                    self.transport.global_request("keepalive@openssh.com")
        self.close()


class _Watched:
    """A socket that fails once nothing has come in for too long. paramiko polls it several times a second."""

    def __init__(self, wire: socket.socket | Channel, silence: float) -> None:
        self._wire, self._silence = wire, silence
        self._heard = time.monotonic()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wire, name)

    def recv(self, size: int) -> Any:
        data = self._unless_silent(self._wire.recv, size)
        self._heard = time.monotonic()
        return data

    def send(self, data: bytes) -> Any:
        return self._unless_silent(self._wire.send, data)

    def _unless_silent(self, call: Callable[[Any], object], argument: object) -> object:
        try:
            return call(argument)
        except TimeoutError:
            if time.monotonic() - self._heard > self._silence:
                # paramiko's thread dies without cleaning up if the error has no number.
                raise OSError(errno.ECONNABORTED, f"no answer for {self._silence:.0f} s") from None
            raise
