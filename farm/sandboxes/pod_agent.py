"""What the controller runs in a pod besides the runner: `ROOT COMMAND ARGUMENTS`.

Its text travels with each call, to the image's own Python. So it imports nothing from farm, and has to work
on Python 3.6.
"""

import os
import runpy
import socket
import struct
import sys
import tarfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

READY = "job/ready"
"""The last file to arrive. The pod starts the runner when it sees it."""

_FRAME = struct.Struct("!BII")
_OPEN, _DATA, _END = range(3)
_PIECE = 1 << 16
_MOST_CONNECTIONS = 512


class Multiplexer:
    """Carries many connections over one stream. The pod and the controller each have one."""

    def __init__(self, read: "Callable[[int], bytes]", write: "Callable[[bytes], object]") -> None:
        self._read, self._write = read, write
        self._writing = threading.Lock()
        self._connections: dict[int, socket.socket] = {}

    def accept(self, listener: socket.socket) -> None:
        number = 0
        with suppress(OSError):
            while True:
                number += 1
                self._connections[number] = connection = listener.accept()[0]
                self._send(_OPEN, number)
                self._start(number, connection)

    def serve(self, port: int = 0) -> None:
        """Until the stream ends. The other side's connections go to that port of loopback, and no other."""
        try:
            while True:
                header = self._read(_FRAME.size)
                if len(header) < _FRAME.size:
                    return
                kind, number, size = _FRAME.unpack(header)
                if size > _PIECE:
                    return
                data = self._read(size)
                if kind == _OPEN:
                    self._connect(number, port)
                else:
                    self._deliver(number, data)
        finally:
            for number in list(self._connections):
                self._deliver(number, b"")

    def _connect(self, number: int, port: int) -> None:
        if number not in self._connections and len(self._connections) < _MOST_CONNECTIONS:
            with suppress(OSError):
                self._connections[number] = connection = socket.create_connection(("127.0.0.1", port))
                self._start(number, connection)
                return
        self._send(_END, number)

    def _deliver(self, number: int, data: bytes) -> None:
        with suppress(KeyError, OSError):
            if data:
                self._connections[number].sendall(data)
            else:
                self._connections[number].shutdown(socket.SHUT_RDWR)

    def _start(self, number: int, connection: socket.socket) -> None:
        threading.Thread(target=self._pour, args=(number, connection), daemon=True).start()

    def _pour(self, number: int, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for data in iter(lambda: connection.recv(_PIECE), b""):
                self._send(_DATA, number, data)
        del self._connections[number]
        with suppress(OSError):
            self._send(_END, number)

    def _send(self, kind: int, number: int, data: bytes = b"") -> None:
        with self._writing:
            self._write(_FRAME.pack(kind, number, len(data)) + data)


def receive(root: Path) -> None:
    with tarfile.open(fileobj=sys.stdin.buffer, mode="r|", bufsize=_PIECE) as archive:
        archive.extraction_filter = lambda member, path: member
        archive.extractall(str(root))
    sys.stdin.buffer.read()


def follow(root: Path, offset: str) -> None:
    # A controller that died while it sent the files left a job that never starts.
    if (root / READY).exists():
        sys.argv[1:] = ["follow", offset]
        runpy.run_path(str(root / "job/runner.pyz"), run_name="__main__")


def send(root: Path) -> None:
    # The result goes last, so that it vouches for all before it.
    files = sorted((root / "collect").rglob("*"), key=lambda path: path == root / "collect/result.json")
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", bufsize=_PIECE) as archive:
        for path in files:
            archive.add(str(path), path.relative_to(root).as_posix(), recursive=False)
    sys.stdout.buffer.flush()
    # Some container runtimes drop the output that is on its way when a process ends.
    sys.stdin.buffer.read()


def tunnel(root: Path, port: str) -> None:
    """Listen on loopback, say so with one byte, and then carry connections to the controller."""
    # After a cut that went unnoticed here, the last tunnel still holds the port. This tells it to leave.
    owner, me = root / "tunnel", os.urandom(8)
    owner.write_bytes(me)
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    while owner.read_bytes() == me:
        with suppress(OSError):
            listener.bind(("127.0.0.1", int(port)))
            break
        time.sleep(0.1)
    listener.listen(128)
    _put(b"!")
    carrier = Multiplexer(sys.stdin.buffer.read, _put)
    threading.Thread(target=carrier.accept, args=(listener,), daemon=True).start()
    serving = threading.Thread(target=carrier.serve, daemon=True)
    serving.start()
    while serving.is_alive() and owner.read_bytes() == me:
        serving.join(0.5)
    os._exit(0)


def _put(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    globals()[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
