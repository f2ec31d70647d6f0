"""Join the user's terminal, or pipes, to a container."""

import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from docker import APIClient
from docker.errors import APIError
from docker.utils.socket import STDERR, frames_iter

from farm.sandboxes.terminal import forward_input, on_terminal, raw_terminal, show


def attach(api: APIClient, name: str) -> int:
    """Start the container, and return its exit code."""
    stream = api.attach_socket(name, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
    connection = socket_of(stream)
    api.start(name)
    if on_terminal():
        columns, lines = shutil.get_terminal_size()
        with suppress(APIError):
            api.resize(name, lines, columns)

    with hanging_up(stream), raw_terminal():
        forward_input(connection.sendall, lambda: connection.shutdown(socket.SHUT_WR))
        for kind, data in frames_iter(stream, tty=on_terminal()):  # type: ignore[no-untyped-call]
            show(data, is_error=kind == STDERR)
    return int(api.wait(name)["StatusCode"])


def socket_of(stream: Any) -> Any:
    """The side of a raw stream that can be written to. It then waits for as long as the process is silent."""
    connection = getattr(stream, "_sock", stream)
    connection.settimeout(None)
    return connection


@contextmanager
def hanging_up(stream: Any) -> Iterator[Any]:
    """docker-py leaves a raw stream's connection open, and over SSH each is a process on the host."""
    try:
        yield stream
    finally:
        getattr(stream, "_response", stream).close()
        stream.close()
