"""A TCP proxy on loopback that can fail in the middle of a transfer."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self._target = self.server_address[1], target
        self.mend()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def fail_after(self, count):
        """Once clients have sent that many more bytes, every connection is cut."""
        self._left = count

    def mend(self):
        self._left = float("inf")

    def finish_request(self, near, _):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as far:
            while self._left > 0:
                for source in select.select([near, far], [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    self._left -= len(data) if source is near else 0
                    (far if source is near else near).sendall(data)
