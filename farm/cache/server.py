"""Run the cache server in a thread: inside a controller, or for `farm cache serve`."""

import asyncio
import ipaddress
import secrets
import socket
import ssl
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from granian.constants import HTTPModes, Interfaces, SSLProtocols
from granian.server.embed import Server

from farm.cache.application import Application
from farm.cache.disk import Disk
from farm.errors import InfrastructureError, InputError, Refused

# Bazel keeps up to 100 connections open for each build, and granian accepts no more than this.
_CONNECTIONS = 8192
_START_SECONDS = 30
_GRACE_SECONDS = 2


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path


@contextmanager
def embedded(
    folder: Path,
    *,
    max_size: int,
    write_tokens: Sequence[str],
    read_tokens: Sequence[str] = (),
    address: str = "127.0.0.1",
    port: int = 0,
    tls: Tls | None = None,
) -> Iterator[int]:
    """Serve the folder until the block ends, and yield the port. A port that is taken is `Refused`."""
    if tls:
        _check_tls(tls)
    address, port = _free_address(address, port)
    disk = Disk(folder, max_size)
    disk.remove_abandoned()
    server = Server(
        Application(disk, write_tokens, read_tokens),
        address,
        port,
        interface=Interfaces.RSGI,
        http=HTTPModes.http1,
        websockets=False,
        backlog=1024,
        backpressure=_CONNECTIONS,
        log_enabled=False,
        ssl_cert=tls.certificate if tls else None,
        ssl_key=tls.key if tls else None,
        ssl_protocol_min=SSLProtocols.tls12,
    )
    name, loop = f"cache-{secrets.token_hex(4)}", Future[asyncio.AbstractEventLoop]()

    async def serve() -> None:
        # granian's native threads outlive `serve`, and on Linux one that wakes while Python exits aborts
        # the process. They inherit this name, which is the only handle to wait for them by.
        with suppress(OSError):
            Path("/proc/thread-self/comm").write_text(name)
        loop.set_result(asyncio.get_running_loop())
        await server.serve()

    thread = threading.Thread(target=asyncio.run, args=[serve()], name=name, daemon=True)
    thread.start()
    try:
        _wait_for_listener(address, port, thread)
        yield port
    finally:
        if thread.is_alive():
            loop.result().call_soon_threadsafe(server.stop)
        # The port closes at once. A client that has stalled keeps the threads, but not the caller.
        deadline = time.monotonic() + _GRACE_SECONDS
        while (thread.is_alive() or _has_threads_named(name)) and time.monotonic() < deadline:
            time.sleep(0.002)


def _has_threads_named(name: str) -> bool:
    with suppress(OSError):
        for task in Path("/proc/self/task").iterdir():
            with suppress(OSError):
                if (task / "comm").read_bytes().strip() == name.encode():
                    return True
    return False


def _free_address(address: str, port: int) -> tuple[str, int]:
    """granian would share a port with another server of the same user, and cannot tell which it chose."""
    try:
        family, _, _, _, place = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0]
        with socket.create_server(place, family=family) as probe:
            found: tuple[str, int] = probe.getsockname()[:2]
            return found
    except (OSError, UnicodeError) as error:
        raise Refused(
            f"The cache server cannot listen on {address} port {port}: {error}.",
            "Choose a free port, and an address that this machine has.",
        ) from error


def _wait_for_listener(address: str, port: int, thread: threading.Thread) -> None:
    listening = ipaddress.ip_address(address)
    if listening.is_unspecified:
        address = "127.0.0.1" if listening.version == 4 else "::1"
    deadline = time.monotonic() + _START_SECONDS
    while thread.is_alive() and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((address, port), timeout=1):
            return
        time.sleep(0.002)
    raise InfrastructureError(f"The cache server did not start on port {port}.", "Try again.")


def _check_tls(tls: Tls) -> None:
    try:
        # The empty password keeps OpenSSL from asking for one on the terminal.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise InputError(
            f"Cannot serve TLS with {tls.certificate} and {tls.key}: {error.strerror or error}.",
            "Give a PEM certificate chain and its PEM key, without a password.",
        ) from error
