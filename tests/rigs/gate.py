"""Hold a job of the local pool at one command for as long as a test needs, however slow the machine is."""

import socket

import pytest


class Gate:
    def __init__(self, bound):
        self._bound = bound
        address = f"/dev/tcp/127.0.0.1/{bound.getsockname()[1]}"
        self.wait = f"until (: <{address}) 2>/dev/null; do sleep 0.1; done"
        """A shell command."""

    def open(self):
        self._bound.listen(128)


@pytest.fixture
def gate():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield Gate(bound)
