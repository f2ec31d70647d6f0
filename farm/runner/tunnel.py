"""`tunnel PORT`: carry connections to a port of a container's loopback over standard input and output.

A Windows container has no host networking. This way it reaches the controller's cache through the Docker
API, with no open port and no rule in a firewall. The controller runs the other end, a `Tunnel` too.
"""

import itertools
import os
import socket
import struct
import sys
import threading
from contextlib import suppress
from typing import Callable, Dict, List

from .places import Places, write_text

_HEADER = struct.Struct(">IBI")
_OPEN, _DATA, _END = range(3)


class Tunnel:
    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write, self._writing = write, threading.Lock()
        self._sockets: Dict[int, socket.socket] = {}
        self._unread = b""

    def open(self, number: int, connection: socket.socket) -> None:
        self._sockets[number] = connection
        self._send(number, _OPEN)
        self._carry(number, connection)

    def feed(self, data: bytes, port: int = 0) -> None:
        """Take bytes from the other end. Connections that it opens lead to `port`, and to nothing else."""
        self._unread += data
        while len(self._unread) >= _HEADER.size:
            number, kind, size = _HEADER.unpack_from(self._unread)
            end = _HEADER.size + size
            if len(self._unread) < end:
                return
            payload, self._unread = self._unread[_HEADER.size : end], self._unread[end:]
            try:
                if kind == _OPEN:
                    self._sockets[number] = socket.create_connection(("127.0.0.1", port))
                    self._carry(number, self._sockets[number])
                elif kind == _DATA:
                    self._sockets[number].sendall(payload)
                else:
                    self._sockets[number].shutdown(socket.SHUT_RDWR)
            except (OSError, KeyError):
                if kind == _OPEN:
                    self._send(number, _END)

    def close(self) -> None:
        for connection in list(self._sockets.values()):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _carry(self, number: int, connection: socket.socket) -> None:
        def pump() -> None:
            with connection, suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for data in iter(lambda: connection.recv(1 << 16), b""):
                    self._send(number, _DATA, data)
            self._sockets.pop(number, None)
            with suppress(OSError):
                self._send(number, _END)

        threading.Thread(target=pump, daemon=True).start()

    def _send(self, number: int, kind: int, payload: bytes = b"") -> None:
        with self._writing:
            self._write(_HEADER.pack(number, kind, len(payload)) + payload)


def main(places: Places, arguments: List[str]) -> int:
    def write(data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def accept() -> None:
        for number in itertools.count():
            tunnel.open(number, listener.accept()[0])

    tunnel, listener = Tunnel(write), socket.socket()
    listener.bind(("127.0.0.1", int(arguments[0])))
    listener.listen(128)
    threading.Thread(target=accept, daemon=True).start()
    write_text(places.tunnel_is_open, "")
    for data in iter(lambda: os.read(0, 1 << 16), b""):
        tunnel.feed(data)
    return 0
