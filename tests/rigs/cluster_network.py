"""Carry TCP connections between this machine's loopback and that of another network namespace."""

import ctypes
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

_CLONE_NEWNET = 0x40000000


def socket_in(pid):
    """A socket in that process's network namespace. It stays there, whichever thread uses it."""

    def make():
        with Path(f"/proc/{pid}/ns/net").open() as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "setns")
        return socket.socket()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


class Relay:
    def __init__(self, listener, port, new_socket, target):
        """Listen on `port`, and lead each connection through a `new_socket()` to the port `target`."""
        listener.bind(("127.0.0.1", port))
        listener.listen(128)
        self.port = listener.getsockname()[1]
        self._listener, self._new_socket, self._target = listener, new_socket, target
        self._open, self._down_until = set(), 0
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, seconds=0):
        """End every connection, and for that long each new one too."""
        self._down_until = time.monotonic() + seconds
        for end in list(self._open):
            _shut(end)

    def close(self):
        _shut(self._listener)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=self._listener.accept()[:1], daemon=True).start()

    def _carry(self, near):
        with near, suppress(OSError), self._new_socket() as far:
            if time.monotonic() < self._down_until:
                return
            far.connect(("127.0.0.1", self._target))
            self._open.add(near)
            back = threading.Thread(target=_pour, args=(far, near), daemon=True)
            back.start()
            _pour(near, far)
            back.join()
        self._open.discard(near)


def _pour(source, target):
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 18):
            target.sendall(data)
    _shut(source)
    _shut(target)


def _shut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
