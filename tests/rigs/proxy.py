"""A TCP proxy on loopback that can fail in the middle of a transfer."""

import socket
import threading
import time
from contextlib import suppress


class Proxy:
    """It leads from `port`, by default a free one, to the port `target`.

    `near` and `far` make the sockets of the two sides, which may be in different network namespaces.
    """

    def __init__(self, target, port=0, near=socket.socket, far=socket.socket):
        self._listener, self._far, self._target = near(), far, target
        self._listener.bind(("127.0.0.1", port))
        self._listener.listen(128)
        self.port = self._listener.getsockname()[1]
        self._open, self._down_until = set(), 0
        self.mend()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _shut(self._listener)
        self._listener.close()
        self.cut()

    def cut(self, seconds=0):
        """End every connection, and for that long each new one too."""
        self._down_until = time.monotonic() + seconds
        for end in list(self._open):
            _shut(end)

    def fail_after(self, count):
        """Once clients have sent that many more bytes, nothing passes until `mend`."""
        self._left = count

    def mend(self):
        self._left = float("inf")

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=self._listener.accept()[:1], daemon=True).start()

    def _carry(self, near):
        with near, suppress(OSError), self._far() as far:
            if self._left <= 0 or time.monotonic() < self._down_until:
                return
            far.connect(("127.0.0.1", self._target))
            self._open.add(near)
            back = threading.Thread(target=self._pour, args=(far, near), daemon=True)
            back.start()
            self._pour(near, far, counted=True)
            back.join()
        self._open.discard(near)

    def _pour(self, source, target, counted=False):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 18)) and self._left > 0:
                if counted:
                    self._left -= len(data)
                target.sendall(data)
        _shut(source)
        _shut(target)


def _shut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
