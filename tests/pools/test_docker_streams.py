"""Reading a container's streams, over each kind of connection to an engine."""

import ssl
import struct
from contextlib import ExitStack, closing

import pytest
from docker import APIClient
from docker.tls import TLSConfig

from farm.sandboxes.docker.stream import Stream
from tests.rigs.servers import HttpHandler, HttpServer, in_a_thread, self_signed
from tests.rigs.sshd import KeyPair, sshd

OUTPUT = [b"first\n", b"longer than the buffer of the reply\n" * 1000, b"last\n"]
FRAMED = b"".join(struct.pack(">BxxxL", 1, len(data)) + data for data in OUTPUT)


class Hasty(HttpHandler):
    def do_POST(self):
        self.read_body()
        self.wfile.write(b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n" + FRAMED)


@pytest.fixture(params=["tcp", *(pytest.param(kind, marks=pytest.mark.real) for kind in ("tls", "ssh"))])
def api(request, tmp_path, monkeypatch):
    engine, tls = HttpServer(Hasty), None
    address = f"tcp://{engine.host}"
    with ExitStack() as running:
        if request.param == "tls":
            certificate, key = self_signed(tmp_path)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, key)
            engine.socket = context.wrap_socket(engine.socket, server_side=True)
            tls = TLSConfig(ca_cert=str(certificate), verify=True)
        if request.param == "ssh":
            login = KeyPair.new()
            host = running.enter_context(sshd(tmp_path, [login.public], f"SetEnv DOCKER_HOST={address}"))
            login.write(tmp_path / ".ssh/id_ed25519")
            (tmp_path / ".ssh/known_hosts").write_text(host.known_hosts_line)
            monkeypatch.setenv("HOME", str(tmp_path))
            monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
            address = f"ssh://{host.user}@127.0.0.1:{host.port}"
        running.enter_context(in_a_thread(engine))
        client = running.enter_context(APIClient(address, "1.47", tls=tls))
        client.trust_env = False
        yield client


@pytest.mark.parametrize("terminal", [False, True])
def test_output_that_arrives_with_the_headers_is_not_lost(api, terminal):
    with closing(Stream(api.exec_start("reader", socket=True))) as stream:
        received = b"".join(data for _, data in stream.frames(terminal))
    assert received == (FRAMED if terminal else b"".join(OUTPUT))
