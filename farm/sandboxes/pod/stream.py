"""The standard streams of a process in a pod, over one WebSocket and in constant memory."""

import json
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from farm.errors import InfrastructureError
from farm.sandboxes.shared_tls import SharedTls

_INPUT, OUTPUT, ERRORS, _STATUS, _RESIZE = range(5)
_CLOSE = 255
_PIECE = 1 << 16
_QUIET = 25
"""Seconds between pings, which also keep load balancers from closing an idle connection."""
_UNANSWERED_PINGS = 2


class Cut(InfrastructureError, OSError):
    """The stream ended before the process did, or the process failed."""


class Stream:
    def __init__(self, websocket: Any, worth_waiting: Callable[[], bool]) -> None:
        """`worth_waiting` is asked during a silence, since a dead node closes nothing."""
        self._socket, self._worth_waiting = websocket, worth_waiting
        websocket.settimeout(_QUIET)
        if isinstance(websocket.sock, ssl.SSLSocket):
            websocket.sock = SharedTls(websocket.sock, _QUIET)
        self._connection = websocket.sock
        self.exit_code: int | None = None

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), _PIECE):
            self._send(bytes([_INPUT]) + data[start : start + _PIECE])

    def end_input(self) -> None:
        self._send(bytes([_CLOSE, _INPUT]))

    def resize(self, columns: int, lines: int) -> None:
        self._send(bytes([_RESIZE]) + json.dumps({"Width": columns, "Height": lines}).encode())

    def output(self) -> Iterator[bytes]:
        return (data for channel, data in self.checked_frames() if channel == OUTPUT)

    def checked_frames(self) -> Iterator[tuple[int, bytes]]:
        """Ends only if the process succeeded."""
        complaint = b""
        for channel, data in self.frames():
            yield channel, data
            if channel == ERRORS:
                complaint = (complaint + data)[-1000:]
        if self.exit_code:
            last_line = complaint.decode(errors="replace").strip().rpartition("\n")[2]
            raise Cut(last_line or f"exit code {self.exit_code}")

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """Output and errors, each with its channel, until `exit_code` is known."""
        while True:
            frame = self._receive()
            if len(frame) > 1 and frame[0] in (OUTPUT, ERRORS):
                yield frame[0], frame[1:]
            elif len(frame) > 1 and frame[0] == _STATUS:
                self.exit_code = _exit_code(json.loads(frame[1:]))
                return

    def close(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()

    def _send(self, frame: bytes) -> None:
        from websocket import WebSocketException, WebSocketTimeoutException

        try:
            self._socket.send_binary(frame)
        except (WebSocketException, OSError, ValueError) as error:
            if isinstance(error, WebSocketTimeoutException):
                # Part of the frame may have gone, and the next frame would be taken for its rest.
                self.close()
            raise Cut(f"the connection broke ({error})") from None

    def _receive(self) -> bytes:
        from websocket import ABNF, WebSocketException, WebSocketTimeoutException

        pings = 0
        try:
            while True:
                try:
                    kind, data = self._socket.recv_data(control_frame=True)
                except WebSocketTimeoutException:
                    pings += 1
                    if pings > _UNANSWERED_PINGS or not self._worth_waiting():
                        break
                    self._socket.ping()
                    continue
                if kind == ABNF.OPCODE_BINARY:
                    return bytes(data)
                if kind == ABNF.OPCODE_CLOSE:
                    break
                pings = 0
        except (WebSocketException, OSError, ValueError) as error:
            raise Cut(f"the connection broke ({error})") from None
        raise Cut("the connection ended early")


def _exit_code(status: dict[str, Any]) -> int:
    if status.get("status") == "Success":
        return 0
    for cause in status.get("details", {}).get("causes", []):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise Cut(str(status.get("message")))
