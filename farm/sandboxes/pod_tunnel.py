"""Lets a pod reach one port of the controller's loopback through the cluster's API, with no open port."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress

from farm.errors import FarmError
from farm.sandboxes.pod_agent import Multiplexer
from farm.sandboxes.pod_stream import Stream

PORT_IN_POD = 29418
"""Each pod has a loopback of its own."""


class Tunnel:
    """It is opened again after each cut, until it is closed."""

    def __init__(self, connect: Callable[[], Stream], port: int) -> None:
        self.tried = threading.Event()
        """Set when the pod listens, or could not be made to. The runner reports a cache that is missing."""
        self._connect, self._port = connect, port
        self._closed = threading.Event()
        self._stream: Stream | None = None
        threading.Thread(target=self._carry, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if self._stream:
            self._stream.close()

    def _carry(self) -> None:
        while not self._closed.is_set():
            with suppress(FarmError), closing(self._connect()) as stream:
                self._stream = stream
                if not self._closed.is_set() and stream.read(1):
                    self.tried.set()
                    Multiplexer(stream.read, stream.write).serve(self._port)
            self.tried.set()
            self._closed.wait(1)
