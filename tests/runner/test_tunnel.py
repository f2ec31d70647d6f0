"""The tunnel by which pods and Windows containers reach the cache, with the real runner at its far end."""

import secrets
import socket
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest

from farm.runner.control.tunnel import Multiplexer
from farm.runner_program import program_for
from tests.rigs.servers import free_port, in_a_thread
from tests.rigs.waiting import wait_until


class Echo(BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(1 << 16):
            self.request.sendall(data)


@pytest.fixture
def target():
    with in_a_thread(ThreadingTCPServer(("127.0.0.1", 0), Echo)) as server:
        yield server.server_address[1]


@contextmanager
def tunnel(root, port, target):
    (root / "job").mkdir(exist_ok=True)
    (root / "job/runner.pyz").write_bytes(program_for("linux", [], False).content)
    (root / "job/tunnel-is-open").unlink(missing_ok=True)
    argv = [sys.executable, "-I", root / "job/runner.pyz", "tunnel", str(port)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as runner:
        chunks = iter(lambda: runner.stdout.read(1000), b"")
        serving = threading.Thread(target=Multiplexer(runner.stdin.write).serve, args=(chunks, target))
        serving.start()
        try:
            wait_until((root / "job/tunnel-is-open").exists, "the runner listens")
            yield runner
        finally:
            runner.kill()
            serving.join()


def echoes(port):
    sent = secrets.token_bytes(30_000)
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(sent)
        return connection.recv(len(sent), socket.MSG_WAITALL) == sent


def test_connections_keep_apart_and_a_new_tunnel_replaces_a_forgotten_one(tmp_path, target):
    port = free_port()
    with tunnel(tmp_path, port, target) as first, ThreadPoolExecutor(8) as clients:
        assert list(clients.map(echoes, [port] * 20)) == [True] * 20
        with tunnel(tmp_path, port, target):
            assert (first.wait(30), echoes(port)) == (0, True)


def test_a_build_cannot_make_the_controller_hold_a_huge_frame(target):
    chunks = iter([struct.pack(">IBI", 0, 1, 1 << 31), b"never read"])
    Multiplexer(pytest.fail).serve(chunks, target)
    assert list(chunks) == [b"never read"]
