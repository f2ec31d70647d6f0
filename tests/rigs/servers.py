"""Run servers on loopback, as processes or in a thread, for as long as a test needs them."""

import itertools
import os
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.rigs.programs import FARM, program
from tests.rigs.waiting import wait_until

# A server binds its port only later, so each worker has a range of its own, where the kernel hands out none.
_FIRST_PORT = 12000 + 500 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 14)
_COUNT = itertools.count(os.getpid())


def free_port():
    for port in (_FIRST_PORT + next(_COUNT) % 500 for _ in range(500)):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError(f"the 500 ports from {_FIRST_PORT} on are taken")


def is_listening(port, address="127.0.0.1"):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((address, port)) == 0


def self_signed(folder, name="IP:127.0.0.1"):
    """Write server.crt and server.key, and return their paths."""
    certificate, key = folder / "server.crt", folder / "server.key"
    argv = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key]
    argv += ["-subj", f"/CN={name.partition(':')[2]}", "-addext", f"subjectAltName={name}"]
    subprocess.run([*argv, "-out", certificate], check=True, capture_output=True)
    return certificate, key


@contextmanager
def serving(argv, port, log, **options):
    """Run a server until the block ends. Its output goes to the file `log`."""
    with log.open("ab") as output:
        server = subprocess.Popen(argv, stdout=output, stderr=subprocess.STDOUT, **options)
    try:
        wait_until(lambda: server.poll() is not None or is_listening(port), f"{argv[0]} listens")
        assert server.poll() is None, log.read_text(errors="replace")
        yield server
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()


@contextmanager
def cache_server(folder, *arguments, wrap=list, **options):
    """Yields the port and the process of `farm cache serve`. Its output goes to `log` in the folder."""
    port = free_port()
    argv = wrap([*FARM, "cache", "serve", f"--port={port}", *arguments])
    with serving(argv, port, folder / "log", **options) as server:
        yield port, server


@contextmanager
def in_a_thread(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class HttpServer(ThreadingHTTPServer):
    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.endpoint = f"http://{self.host}"


class HttpHandler(BaseHTTPRequestHandler):
    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def send(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        """Stay quiet."""
