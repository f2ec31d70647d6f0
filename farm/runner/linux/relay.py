"""ccache speaks plain HTTP only. This carries its connections to a server that wants TLS."""

import select
import socket
import ssl
import threading
from contextlib import suppress
from typing import Optional


def relay(host: str, port: int, authorities: Optional[str]) -> int:
    """Listen on loopback for as long as the job runs, and return the port."""
    context = ssl.create_default_context(cadata=authorities)
    listener = socket.socket()
    listener.bind(("127.0.0.1", 0))
    listener.listen(128)

    def carry(near: socket.socket) -> None:
        with near, suppress(OSError), socket.create_connection((host, port), 60) as plain:
            for end in (near, plain):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with context.wrap_socket(plain, server_hostname=host) as far:
                while _pass_on(near, far):
                    pass

    def accept() -> None:
        while True:
            threading.Thread(target=carry, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return int(listener.getsockname()[1])


def _pass_on(near: socket.socket, far: ssl.SSLSocket) -> bool:
    for source in [far] if far.pending() else select.select([near, far], [], [])[0]:
        # What made the TLS side readable may be a record that holds no data, so that read must not block.
        source.setblocking(False)
        try:
            data = source.recv(1 << 16)
        except ssl.SSLWantReadError:
            continue
        finally:
            source.settimeout(60)
        if not data:
            return False
        (far if source is near else near).sendall(data)
    return True
