"""A TLS connection that one thread can read while others write to it.

Python lets two threads into OpenSSL at once, which then reports an end that is none, or garbles a record.
"""

import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

# Closing a socket does not always wake a thread that waits for it.
_LONGEST_WAIT = 1.0


class SharedTls:
    """Threads take turns at calls that never block, and wait outside their turn. Writers must not overlap."""

    def __init__(self, connection: ssl.SSLSocket, timeout: float | None = None) -> None:
        self._connection, self._timeout = connection, timeout
        self._turn = threading.Lock()
        connection.setblocking(False)

    def gettimeout(self) -> float | None:
        return self._timeout

    def recv_into(self, buffer: Any) -> int:
        return self._in_turn(lambda: self._connection.recv_into(buffer))

    def recv(self, size: int) -> bytes:
        return self._in_turn(lambda: self._connection.recv(size))

    def send(self, data: bytes | memoryview) -> int:
        return self._in_turn(lambda: self._connection.send(data))

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self.send(rest) :]

    def shutdown(self, how: int) -> None:
        # The TLS socket's own method would also stop decrypting what is still to come.
        self._in_turn(lambda: socket.socket.shutdown(self._connection, how))

    def close(self) -> None:
        with suppress(OSError):
            self.shutdown(socket.SHUT_RDWR)
        with self._turn:
            self._connection.close()

    def _in_turn(self, call: Callable[[], T]) -> T:
        began = time.monotonic()
        while self._timeout is None or time.monotonic() - began < self._timeout:
            with self._turn:
                try:
                    return call()
                except ssl.SSLWantReadError:
                    event = selectors.EVENT_READ
                except ssl.SSLWantWriteError:
                    event = selectors.EVENT_WRITE
                selector = selectors.DefaultSelector()
                selector.register(self._connection, event)
            with selector:
                selector.select(_LONGEST_WAIT)
        raise TimeoutError("timed out")
