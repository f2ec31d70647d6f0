"""Make docker-py's named pipe, the way to an engine on Windows, behave as a socket does."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from docker.transport import npipeconn
from docker.transport.npipesocket import NpipeSocket


class _Pipe(NpipeSocket):
    def connect(self, address: str, retry_count: int = 0) -> None:
        with _as_os_errors():
            super().connect(address, retry_count)

    def send(self, string: Any, flags: int = 0) -> Any:
        with _as_os_errors():
            return super().send(string, flags)

    sendall = send

    def recv_into(self, buf: Any, nbytes: int = 0) -> Any:
        with suppress(BrokenPipeError), _as_os_errors():
            return super().recv_into(buf, nbytes)
        return 0

    def shutdown(self, how: int) -> None:
        if how == socket.SHUT_WR:
            # The engine takes an empty message for the end of input.
            self.send(b"")
        else:
            self.close()


def use_for_docker() -> None:
    vars(npipeconn)["NpipeSocket"] = _Pipe


@contextmanager
def _as_os_errors() -> Iterator[None]:
    import pywintypes  # type: ignore[import-untyped]

    try:
        yield
    except pywintypes.error as error:
        raise OSError(0, error.strerror, None, error.winerror) from error
    except RuntimeError as error:
        raise ConnectionAbortedError("the pipe was closed") from error
