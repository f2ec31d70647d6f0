"""The standard streams of a process in a container."""

import io
import socket
import ssl
import struct
from collections.abc import Iterator
from typing import Any

from docker.utils.socket import STDOUT, frames_iter

from farm.sandboxes.shared_tls import SharedTls

_HEADER = struct.Struct(">BxxxL")


class Stream:
    """It waits for as long as the process is silent. One thread may read while another writes."""

    def __init__(self, raw: Any) -> None:
        """`raw` is what docker-py gives when asked for a socket."""
        self._raw, self._connection = raw, getattr(raw, "_sock", raw)
        self._decrypted: io.BufferedReader | None = None
        if isinstance(raw, ssl.SSLSocket):
            self._connection = SharedTls(raw)
            self._decrypted = io.BufferedReader(self._connection)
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
        if self._decrypted:
            return _frames(self._decrypted, terminal)
        return frames_iter(self._raw, tty=terminal)  # type: ignore[no-untyped-call, no-any-return]

    def close(self) -> None:
        if self._decrypted:
            self._decrypted.close()
        # docker-py leaves the connection open, and over SSH each is a process on the host.
        getattr(self._raw, "_response", self._raw).close()
        self._raw.close()


def _frames(decrypted: io.BufferedReader, terminal: bool) -> Iterator[tuple[int, bytes]]:
    """docker-py's reader would wait for the network while the rest of a frame lies in OpenSSL's buffer."""
    if terminal:
        yield from ((STDOUT, data) for data in iter(decrypted.read1, b""))
        return
    while len(header := decrypted.read(_HEADER.size)) == _HEADER.size:
        channel, size = _HEADER.unpack(header)
        yield channel, decrypted.read(size)
