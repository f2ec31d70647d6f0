"""Bazel's HTTP cache protocol, which ccache speaks too, as an RSGI application."""

import asyncio
import errno
import hashlib
import json
import os
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from granian._granian import RSGIHTTPProtocol as Exchange
from granian._granian import RSGIProtocolClosed, RSGIProtocolError
from granian.rsgi import Scope

from farm.cache.disk import Disk, charged, new_digest, value_size, without_digest
from farm.cache.metrics import Metrics
from farm.cache.results import is_complete
from farm.cache.tokens import Access, Tokens
from farm.files import CHUNK, read_up_to

_ENTRY = re.compile(r"(.*)/(ac|cas)/([0-9a-f]{64})")
_NEEDS = {"GET": Access.READ, "HEAD": Access.READ, "PUT": Access.WRITE, "DELETE": Access.WRITE}
_EMPTY_BLOB = hashlib.sha256().hexdigest()
_BINARY = ("content-type", "application/octet-stream")
_TEXT = ("content-type", "text/plain; charset=utf-8")
_EXTRA_HEADERS = {401: [("www-authenticate", 'Basic realm="cache"')], 405: [("allow", ", ".join(_NEEDS))]}
# Up to here, one read is quicker than handing the file to granian's threads.
_SMALL = 256 * 1024
_SILENCE_SECONDS = 120


class _Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status = status
        self.reason = reason


class Application:
    def __init__(self, disk: Disk, tokens: Tokens) -> None:
        self._disk = disk
        self._tokens = tokens
        self._metrics = Metrics()

    async def __rsgi__(self, scope: Scope, exchange: Exchange) -> None:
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
        if entry and method in _NEEDS:
            self._metrics.requests[entry[2], method, status] += 1

    def _admit(self, scope: Scope) -> None:
        if scope.method not in _NEEDS:
            raise _Refusal(405, "Use GET, HEAD, PUT or DELETE.")
        if scope.path != "/health" and not self._access(scope):
            raise _Refusal(401, "Give a token, as a bearer token or as the Basic password.")

    def _access(self, scope: Scope) -> Access:
        return self._tokens.access(scope.headers.get("authorization") or "")

    def _describe(self, scope: Scope, exchange: Exchange) -> None:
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

    async def _handle(self, scope: Scope, exchange: Exchange, prefix: str, kind: str, key: str) -> int:
        method, is_blob = scope.method, kind == "cas"
        path = self._disk.blob(key) if is_blob else self._disk.result(prefix.strip("/"), key)
        if _NEEDS[method] is Access.READ:
            if is_blob and key == _EMPTY_BLOB:
                return _answer(exchange, 200)
            if not is_blob and not os.path.exists(path):  # noqa: PTH110
                path = without_digest(path)
            return await self._send(exchange, path, is_blob, with_body=method == "GET")
        body = _body(exchange)
        try:
            if self._access(scope) < Access.WRITE:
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

    async def _send(self, exchange: Exchange, path: str, is_blob: bool, with_body: bool) -> int:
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
                with suppress(RSGIProtocolClosed, RSGIProtocolError):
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

        def write(stream: BinaryIO, chunk: bytes) -> None:
            hasher.update(chunk)
            stream.write(chunk)

        partial = self._disk.new_partial()
        try:
            with partial.open("xb") as stream:
                async for chunk in body:
                    size += len(chunk)
                    self._check_fits(size)
                    if size <= CHUNK:
                        write(stream, chunk)
                    else:
                        await asyncio.to_thread(write, stream, chunk)
                if digest is None:
                    stream.write(hasher.digest())
            if length is not None and size != int(length):
                raise _Refusal(400, f"The upload ended after {size} of {length} bytes.")
            if digest not in (None, hasher.hexdigest()):
                raise _Refusal(400, f"The upload's sha256 is {hasher.hexdigest()}, not the one in its URL.")
            await asyncio.to_thread(self._disk.commit, partial, path)
            if digest is None and os.path.exists(without_digest(path)):  # noqa: PTH110
                await asyncio.to_thread(self._disk.remove, without_digest(path))
            self._metrics.received += size
        finally:
            _discard(partial)

    def _check_fits(self, size: int) -> None:
        if charged(size) > self._disk.max_size:
            raise _Refusal(413, f"The whole cache holds only {self._disk.max_size} bytes.")


async def _body(exchange: Exchange) -> AsyncIterator[bytes]:
    """The request's bytes. They end early if the client goes away or falls silent."""
    with suppress(StopAsyncIteration, TimeoutError, RSGIProtocolClosed, RSGIProtocolError):
        chunks = aiter(exchange)
        while True:
            async with asyncio.timeout(_SILENCE_SECONDS):
                chunk = await anext(chunks)
            yield chunk


def _discard(partial: Path) -> None:
    with suppress(OSError):
        partial.unlink()


def _answer(exchange: Exchange, status: int, reason: str = "") -> int:
    if reason:
        exchange.response_str(status, [_TEXT, *_EXTRA_HEADERS.get(status, [])], reason + "\n")
    else:
        exchange.response_empty(status, [("content-length", "0")])
    return status
