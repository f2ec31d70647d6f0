"""The standard streams of a process in a container."""

import shutil
import socket
import ssl
import struct
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from docker import APIClient
from docker.errors import APIError
from docker.utils.socket import STDERR, STDOUT

from farm.errors import ignoring
from farm.sandboxes.shared_tls import SharedTls
from farm.sandboxes.terminal import forward_input, on_terminal, raw_terminal, show

_HEADER = struct.Struct(">BxxxL")


class Stream:
    """It waits for as long as the process is silent. One thread may read while another writes."""

    def __init__(self, raw: Any) -> None:
        """`raw` is what docker-py gives when asked for a socket."""
        self._raw, self._connection = raw, getattr(raw, "_sock", raw)
        # Output that arrived with the reply's headers is in this buffer, which docker-py's reader skips.
        self._reader = raw._response.raw._fp.fp
        if isinstance(raw, ssl.SSLSocket):
            self._connection = self._reader.raw._sock = SharedTls(raw)
        else:
            self._connection.settimeout(None)

    def write(self, data: bytes) -> None:
        self._connection.sendall(data)

    def end_input(self) -> None:
        self._connection.shutdown(socket.SHUT_WR)

    def output(self) -> Iterator[bytes]:
        return (data for _, data in self.frames())

    def frames(self, terminal: bool = False) -> Iterator[tuple[int, bytes]]:
        """Output and errors, each with its channel."""
        if terminal:
            # With an ssh:// engine the reader is paramiko's, which has no read1.
            read_some = getattr(self._reader, "read1", lambda: self._reader.read(1))
            yield from ((STDOUT, data) for data in iter(read_some, b""))
            return
        while len(header := self._reader.read(_HEADER.size)) == _HEADER.size:
            channel, size = _HEADER.unpack(header)
            yield channel, self._reader.read(size)

    def close(self) -> None:
        if isinstance(self._connection, SharedTls):
            self._reader.raw._sock = self._raw
            self._connection.close()
        # docker-py leaves the connection open, and over SSH each is a process on the host.
        self._raw._response.close()
        self._raw.close()


def attach(api: APIClient, name: str) -> int:
    """Start the container on the user's terminal or pipes, and return its exit code."""
    stream = Stream(api.attach_socket(name, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}))
    api.start(name)
    if on_terminal():
        columns, lines = shutil.get_terminal_size()
        with ignoring(APIError):
            api.resize(name, lines, columns)

    with closing(stream), raw_terminal():
        forward_input(stream.write, stream.end_input)
        for kind, data in stream.frames(on_terminal()):
            show(data, is_error=kind == STDERR)
    return int(api.wait(name)["StatusCode"])
