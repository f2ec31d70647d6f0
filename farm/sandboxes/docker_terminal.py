"""Join the user's terminal, or pipes, to a container."""

import os
import shutil
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from docker import APIClient
from docker.errors import APIError
from docker.utils.socket import STDERR, frames_iter

from farm.sandboxes.terminal import on_terminal, raw_terminal


def attach(api: APIClient, name: str) -> int:
    """Start the container, and return its exit code."""
    stream = api.attach_socket(name, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
    connection = getattr(stream, "_sock", stream)
    connection.settimeout(None)
    api.start(name)
    if on_terminal():
        columns, lines = shutil.get_terminal_size()
        with suppress(APIError):
            api.resize(name, lines, columns)

    def send_input() -> None:
        with suppress(OSError):
            while typed := os.read(0, 1 << 16):
                connection.sendall(typed)
            connection.shutdown(socket.SHUT_WR)

    with hanging_up(stream), raw_terminal():
        threading.Thread(target=send_input, daemon=True).start()
        for kind, data in frames_iter(stream, tty=on_terminal()):  # type: ignore[no-untyped-call]
            out = sys.stderr if kind == STDERR else sys.stdout
            out.buffer.write(data)
            out.buffer.flush()
    return int(api.wait(name)["StatusCode"])


@contextmanager
def hanging_up(stream: Any) -> Iterator[Any]:
    """docker-py leaves a raw stream's connection open, and over SSH each is a process on the host."""
    try:
        yield stream
    finally:
        getattr(stream, "_response", stream).close()
        stream.close()
