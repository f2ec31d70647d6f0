"""Streams that are read and written at once over TLS, as those of a cluster and of some Docker engines."""

import shutil
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest

from farm.sandboxes.shared_tls import SharedTls
from tests.rigs.cli import on_a_terminal
from tests.rigs.servers import in_a_thread, self_signed
from tests.rigs.standin import StandIn
from tests.rigs.tiny import in_tiny_image

pytestmark = pytest.mark.real


@pytest.fixture
def echoing(tmp_path):
    """A connection whose far end sends everything back."""
    certificate, key = self_signed(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    class Echo(BaseRequestHandler):
        def handle(self):
            with context.wrap_socket(self.request, server_side=True) as far:
                while data := far.recv(1 << 16):
                    far.sendall(data)

    with in_a_thread(ThreadingTCPServer(("127.0.0.1", 0), Echo)) as server:
        plain = socket.create_connection(server.server_address)
        client = ssl.create_default_context(cafile=certificate)
        with client.wrap_socket(plain, server_hostname="127.0.0.1") as near:
            yield near


def test_one_thread_reads_while_another_writes(echoing):
    pieces = [b"%d\n" % number for number in range(30_000)] + [bytes(20 << 20)]

    def write():
        for piece in pieces:
            shared.sendall(piece)

    with ThreadPoolExecutor() as threads, closing(SharedTls(echoing)) as shared:
        writing, sent, received = threads.submit(write), b"".join(pieces), bytearray()
        while len(received) < len(sent) and (data := shared.recv(1 << 16)):
            received += data
        assert (len(received), received == sent) == (len(sent), True)
        writing.result()


def test_a_wait_ends_at_its_time_limit(echoing):
    with pytest.raises(TimeoutError):
        SharedTls(echoing, 0.1).recv(1)


def test_closing_ends_another_threads_wait(echoing):
    with ThreadPoolExecutor() as threads, closing(SharedTls(echoing)) as shared:
        reading = threads.submit(shared.recv, 1)
        with pytest.raises(TimeoutError):
            reading.result(0.1)
    assert isinstance(reading.exception(), OSError) or reading.result() == b""


def test_a_docker_engine_behind_tls_builds_and_has_a_shell(farm, tmp_path, tiny_disk):
    with StandIn(tmp_path, disk=tiny_disk, engine=False) as machine:
        certificate, key = self_signed(machine.folder, f"IP:{machine.address}")
        files = [f"--tls{what}=/run/machine/{certificate.name}" for what in ("cacert", "cert")]
        hosts = ["--host=unix:///run/docker.sock", f"--host=tcp://{machine.address}:2376"]
        machine.start_engine(*hosts, "--tlsverify", *files, f"--tlskey=/run/machine/{key.name}")
        for name, file in (("ca.pem", certificate), ("cert.pem", certificate), ("key.pem", key)):
            shutil.copy(file, tmp_path / name)
        farm.env |= {
            "DOCKER_HOST": f"tcp://{machine.address}:2376",
            "DOCKER_TLS_VERIFY": "1",
            "DOCKER_CERT_PATH": str(tmp_path),
            "NO_PROXY": machine.address,
            # A company's authorities, which know nothing of the engine's.
            "REQUESTS_CA_BUNDLE": str(self_signed(tmp_path)[0]),
        }
        in_tiny_image(farm).sandbox("docker", '[cache]\nmode = "off"').submit()
        assert "farm: built tiny" in farm.log()

        lines = "".join(f"{number}\n" for number in range(100_000))
        piped = farm.start(
            "shell", "latest", "cp", "--", "sh", "-c", "cat; echo end >&2", stdin=subprocess.PIPE
        )
        ended = farm.wait(piped, input=lines)
        assert (ended.out == lines, ended.err.endswith("end\n")) == (True, True)
        typed = b"echo $((6 * 7)); exit 5\n"
        code, shown = on_a_terminal(farm, "shell", "latest", "cp", typed=typed, once=b"/farm/src$ ")
        assert (code, "42" in shown) == (5, True)
