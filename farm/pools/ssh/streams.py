"""Join sockets, channels and pipes to each other."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from paramiko import Channel, SSHException

BROKEN = (OSError, EOFError, SSHException)
# What four SSH packets hold. paramiko copies the rest of a buffer for each packet that it sends.
PIECE = 4 * (32768 - 64)


def in_background(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def copy(read: Callable[[int], bytes], write: Callable[[bytes], object]) -> None:
    """Until the data ends or either side breaks."""
    with suppress(*BROKEN, ValueError):
        while data := read(PIECE):
            write(data)


def splice(near: socket.socket, far: Channel) -> None:
    """Carry bytes both ways until the far side has no more, and close both."""

    def outwards() -> None:
        copy(near.recv, far.sendall)
        with suppress(*BROKEN):
            far.shutdown_write()

    with near:
        sender = in_background(outwards)
        copy(far.recv, near.sendall)
        with suppress(OSError):
            near.shutdown(socket.SHUT_RDWR)
        with suppress(*BROKEN):
            far.close()
        sender.join()
