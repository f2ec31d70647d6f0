"""The server of Bazel's HTTP cache protocol, which ccache speaks too. It runs in a thread."""

import asyncio
import base64
import errno
import hashlib
import hmac
import ipaddress
import json
import os
import re
import secrets
import socket
import ssl
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from granian.constants import HTTPModes, Interfaces, SSLProtocols
from granian.rsgi import HTTPProtocol, ProtocolClosed, ProtocolError, Scope  # type: ignore[attr-defined]
from granian.server.embed import Server

from farm.cache.disk import KINDS, Disk, charged, new_digest, value_size, without_digest
from farm.cache.results import is_complete
from farm.errors import InfrastructureError, InputError, Refused
from farm.files import CHUNK, read_up_to

# Bazel keeps up to 100 connections open for each build, and granian accepts no more than this.
_CONNECTIONS = 8192
_START_SECONDS = 30
_GRACE_SECONDS = 2
_ENTRY = re.compile(r"(.*)/(ac|cas)/([0-9a-f]{64})")
_METHODS = ("GET", "HEAD", "PUT", "DELETE")
_EMPTY_BLOB = hashlib.sha256().hexdigest()
_BINARY = ("content-type", "application/octet-stream")
_TEXT = ("content-type", "text/plain; charset=utf-8")
_EXTRA_HEADERS = {401: [("www-authenticate", 'Basic realm="cache"')], 405: [("allow", ", ".join(_METHODS))]}
# Up to here, one read is quicker than handing the file to granian's threads.
_SMALL = 256 * 1024
_SILENCE_SECONDS = 120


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


class _Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status = status
        self.reason = reason


@dataclass
class _Metrics:
    """What the server has done since it started, for `farm cache stats` and for Prometheus."""

    requests: Counter[tuple[str, str, int]] = field(default_factory=Counter)
    """By kind of entry, method and status."""
    sent: int = 0
    received: int = 0
    incomplete: int = 0

    def summary(self, disk: Disk) -> dict[str, int]:
        usage = disk.usage()
        summary = {"size": usage.size, "max_size": disk.max_size, "entries": usage.entries}
        for kind in KINDS:
            summary[f"{kind}_hits"] = self.requests[kind, "GET", 200]
            summary[f"{kind}_misses"] = self.requests[kind, "GET", 404]
            summary[f"{kind}_uploads"] = self.requests[kind, "PUT", 200]
        return summary | {"evictions": disk.evicted}

    def exposition(self, disk: Disk) -> str:
        usage = disk.usage()
        lines = _heading("requests_total", "Requests for entries.")
        lines += [
            f'farm_cache_requests_total{{kind="{kind}",method="{method}",status="{status}"}} {count}'
            for (kind, method, status), count in sorted(self.requests.items())
        ]
        for name, meaning, value in (
            ("sent_bytes_total", "Bytes of the entries that were served.", self.sent),
            ("received_bytes_total", "Bytes of the entries that were stored.", self.received),
            ("incomplete_results_total", "Action results withheld for a missing blob.", self.incomplete),
            ("evictions_total", "Entries removed to stay under the cap.", disk.evicted),
            ("size_bytes", "Disk space that the entries take.", usage.size),
            ("max_size_bytes", "The cap on that space.", disk.max_size),
            ("entries", "Entries in the cache.", usage.entries),
        ):
            lines += [*_heading(name, meaning), f"farm_cache_{name} {value}"]
        return "\n".join(lines) + "\n"


def _heading(name: str, meaning: str) -> list[str]:
    kind = "counter" if name.endswith("_total") else "gauge"
    return [f"# HELP farm_cache_{name} {meaning}", f"# TYPE farm_cache_{name} {kind}"]


class Application:
    def __init__(self, disk: Disk, write_tokens: Sequence[str], read_tokens: Sequence[str]) -> None:
        self._disk = disk
        self._tokens = [token.encode() for token in (*write_tokens, *read_tokens) if token]
        # A token in both lists gets the lesser right.
        self._write_tokens = [token.encode() for token in write_tokens if token and token not in read_tokens]
        self._metrics = _Metrics()

    async def __rsgi__(self, scope: Scope, exchange: HTTPProtocol) -> None:
        method, entry = scope.method, _ENTRY.fullmatch(scope.path)
        try:
            self._admit(scope)
            if entry is None:
                self._describe(scope, exchange)
                return
            status = await self._handle(scope, exchange, *entry.groups())
        except _Refusal as refusal:
            status = _answer(exchange, refusal.status, refusal.reason)
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            status = _answer(exchange, 507 if full else 500, f"The cache's disk failed: {error.strerror}.")
        if entry and method in _METHODS:
            self._metrics.requests[entry[2], method, status] += 1

    def _admit(self, scope: Scope) -> None:
        if scope.method not in _METHODS:
            raise _Refusal(405, "Use GET, HEAD, PUT or DELETE.")
        if scope.path != "/health" and not _has_one_of(self._tokens, scope):
            raise _Refusal(401, "Give a token, as a bearer token or as the Basic password.")

    def _describe(self, scope: Scope, exchange: HTTPProtocol) -> None:
        match scope.method, scope.path:
            case "GET" | "HEAD", "/health":
                _answer(exchange, 200, "ok")
            case "GET", "/metrics":
                headers = [("content-type", "text/plain; version=0.0.4; charset=utf-8")]
                exchange.response_str(200, headers, self._metrics.exposition(self._disk))
            case "GET", "/stats":
                summary = json.dumps(self._metrics.summary(self._disk))
                exchange.response_str(200, [("content-type", "application/json")], summary)
            case _:
                raise _Refusal(400, "Use PREFIX/ac/SHA256 or PREFIX/cas/SHA256, in lower-case hexadecimal.")

    async def _handle(self, scope: Scope, exchange: HTTPProtocol, prefix: str, kind: str, key: str) -> int:
        method, is_blob = scope.method, kind == "cas"
        path = self._disk.blob(key) if is_blob else self._disk.result(prefix.strip("/"), key)
        if method in ("GET", "HEAD"):
            if is_blob and key == _EMPTY_BLOB:
                return _answer(exchange, 200)
            if not is_blob and not os.path.exists(path):  # noqa: PTH110
                path = without_digest(path)
            return await self._send(exchange, path, is_blob, with_body=method == "GET")
        body = _body(exchange)
        try:
            if not _has_one_of(self._write_tokens, scope):
                raise _Refusal(403, "This token may only read.")
            if method == "DELETE":
                removed = [
                    await asyncio.to_thread(self._disk.remove, p) for p in {path, without_digest(path)}
                ]
                return _answer(exchange, 200 if any(removed) else 404)
            await self._receive(body, path, scope.headers.get("content-length"), key if is_blob else None)
        except (_Refusal, OSError):
            # A client that is cut off while it sends sees a broken connection, and never the reason.
            async for _ in body:
                pass
            raise
        return _answer(exchange, 200)

    async def _send(self, exchange: HTTPProtocol, path: str, is_blob: bool, with_body: bool) -> int:
        try:
            stream = open(path, "rb", buffering=0)  # noqa: PTH123, SIM115
        except (FileNotFoundError, NotADirectoryError):
            return _answer(exchange, 404)
        with stream:
            status = os.fstat(stream.fileno())
            size = value_size(path, status.st_size)
            if size <= 0:  # What a power cut leaves of a file that was not yet on the disk.
                return _answer(exchange, 404)
            is_known = self._disk.is_known_sound(path, status)
            if not is_known and not await asyncio.to_thread(self._disk.check, path, stream):
                return _answer(exchange, 404)
            if not is_blob and not await asyncio.to_thread(is_complete, stream, self._disk, size):
                self._metrics.incomplete += 1
                return _answer(exchange, 404)
            self._disk.use(path, stream)
            headers = [_BINARY, ("content-length", str(size))]
            if not with_body:
                exchange.response_empty(200, headers)
                return 200
            if size <= _SMALL:
                exchange.response_bytes(200, headers, stream.read(size))
            elif is_blob:
                exchange.response_file(200, headers, path)
            else:
                # granian would open the file again, and by then a result may have been replaced.
                transport = exchange.response_stream(200, headers)
                with suppress(ProtocolClosed, ProtocolError):
                    for chunk in read_up_to(stream, size):
                        await transport.send_bytes(chunk)
        self._metrics.sent += size
        return 200

    async def _receive(
        self, body: AsyncIterator[bytes], path: str, length: str | None, digest: str | None
    ) -> None:
        if length is None and digest is None:
            raise _Refusal(411, "Give a Content-Length, which is all that shows a result to be whole.")
        self._check_fits(int(length or 0))
        hasher, size = new_digest(path), 0

        def write(chunk: bytes) -> None:
            hasher.update(chunk)
            stream.write(chunk)

        with ExitStack() as upload:
            stream = upload.enter_context(self._disk.writing(path))
            async for chunk in body:
                size += len(chunk)
                self._check_fits(size)
                if size <= CHUNK:
                    write(chunk)
                else:
                    await asyncio.to_thread(write, chunk)
            if length is not None and size != int(length):
                raise _Refusal(400, f"The upload ended after {size} of {length} bytes.")
            if digest is None:
                stream.write(hasher.digest())
            elif digest != hasher.hexdigest():
                raise _Refusal(400, f"The upload's sha256 is {hasher.hexdigest()}, not the one in its URL.")
            await asyncio.to_thread(upload.pop_all().close)
        if digest is None and os.path.exists(without_digest(path)):  # noqa: PTH110
            await asyncio.to_thread(self._disk.remove, without_digest(path))
        self._metrics.received += size

    def _check_fits(self, size: int) -> None:
        if charged(size) > self._disk.max_size:
            raise _Refusal(413, f"The whole cache holds only {self._disk.max_size} bytes.")


def _has_one_of(tokens: list[bytes], scope: Scope) -> bool:
    scheme, _, value = (scope.headers.get("authorization") or "").partition(" ")
    offered = value.strip().encode() if scheme.lower() == "bearer" else b""
    if scheme.lower() == "basic":
        with suppress(ValueError):
            # Bazel uses the URL-safe alphabet. This decoder takes both.
            offered = base64.urlsafe_b64decode(value + "==").partition(b":")[2]
    return sum(hmac.compare_digest(offered, token) for token in tokens) > 0


async def _body(exchange: HTTPProtocol) -> AsyncIterator[bytes]:
    """The request's bytes. They end early if the client goes away or falls silent."""
    with suppress(StopAsyncIteration, TimeoutError, ProtocolClosed, ProtocolError):
        chunks = aiter(exchange)
        while True:
            async with asyncio.timeout(_SILENCE_SECONDS):
                chunk = await anext(chunks)
            yield chunk


def _answer(exchange: HTTPProtocol, status: int, reason: str = "") -> int:
    if reason:
        exchange.response_str(status, [_TEXT, *_EXTRA_HEADERS.get(status, [])], reason + "\n")
    else:
        exchange.response_empty(status, [("content-length", "0")])
    return status
