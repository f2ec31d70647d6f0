"""`farm cache serve` with tokens on, against nginx serving the same files. Needs Linux, nginx and wrk."""

import getpass
import hashlib
import http.client
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from benchmarks.bench import Row, limit, medians
from tests.rigs.servers import cache_server, free_port, serving

ROUNDS = 3
SECONDS = 3
MEGABYTE = 1_000_000
MEMORY_LIMIT_MB = 250
TOKEN = secrets.token_hex(16)
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}

NGINX = """
daemon off;
user {user};
worker_processes auto;
pid nginx.pid;
events {{}}
http {{
  access_log off;
  sendfile on;
  tcp_nopush on;
  keepalive_requests 1000000;
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
  uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  server {{
    listen 127.0.0.1:{port};
    root cache;
  }}
}}
"""
SUMMARY = """
done = function(summary)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status
  print(string.format("[%d, %.0f, %d, %d]", summary.requests, summary.bytes, summary.duration, failed))
end
"""


def measure(folder: Path) -> list[Row]:
    theirs, env = free_port(), os.environ | {"FARM_CACHE_TOKEN": TOKEN}
    (folder / "summary.lua").write_text(SUMMARY)
    (folder / "nginx.conf").write_text(NGINX.format(user=getpass.getuser(), port=theirs))
    nginx = [_program("nginx"), "-p", str(folder), "-c", "nginx.conf", "-e", "error.log"]
    with (
        serving(nginx, theirs, folder / "nginx.log"),
        cache_server(folder, f"--dir={folder}/cache", env=env) as (ours, server),
    ):

        def compare(size: int, connections: int, column: int) -> tuple[float, float]:
            digest = _upload(ours, [os.urandom(size)])
            urls = [f"{ours}/cas/{digest}", f"{theirs}/cas/{digest[:2]}/{digest}"]
            rounds = [[_wrk(folder, url, connections)[column] for url in urls] for _ in range(ROUNDS)]
            return medians(rounds)

        small, large = compare(16 << 10, 32, 0), compare(20 * MEGABYTE, 8, 1)
        _check_download(ours, _upload(ours, [os.urandom(1 << 20)] * 2048))
        return [
            Row("Cache server, 16 KiB blobs", *small, "nginx", "requests/s", at_least=0.3),
            Row("Cache server, 20 MB blobs", *large, "nginx", "MB/s", at_least=0.6),
            limit("Cache server, memory for a 2 GB blob", _peak_mb(server), MEMORY_LIMIT_MB, "MB"),
        ]


def _wrk(folder: Path, port_and_path: str, connections: int) -> tuple[float, float]:
    """Requests and megabytes a second."""
    argv = [_program("wrk"), "-t1", f"-c{connections}", f"-d{SECONDS}s", "-s", f"{folder}/summary.lua"]
    argv += ["-H", f"Authorization: Bearer {TOKEN}", f"http://127.0.0.1:{port_and_path}"]
    last_line = subprocess.check_output(argv, text=True).splitlines()[-1]
    requests, received, microseconds, failed = json.loads(last_line)
    if failed or not requests:
        raise RuntimeError(f"{failed} of {requests} requests failed on port {port_and_path}")
    return requests / microseconds * 1e6, received / MEGABYTE / microseconds * 1e6


def _sha256(chunks: Iterable[bytes]) -> str:
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest()


def _upload(port: int, chunks: list[bytes]) -> str:
    digest, length = _sha256(chunks), {"Content-Length": str(sum(map(len, chunks)))}
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("PUT", f"/cas/{digest}", chunks, AUTHORIZATION | length)
        if (reply := connection.getresponse()).status != 200:
            raise RuntimeError(f"the upload failed: {reply.read().decode()}")
    return digest


def _check_download(port: int, digest: str) -> None:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", f"/cas/{digest}", headers=AUTHORIZATION)
        reply = connection.getresponse()
        # A server that reads ahead of a slow client shows it in its memory now.
        time.sleep(1)
        if _sha256(iter(lambda: reply.read(1 << 20), b"")) != digest:
            raise RuntimeError("the blob came back changed")


def _peak_mb(process: subprocess.Popen[bytes]) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / MEGABYTE


def _program(name: str) -> str:
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or sys.exit(f"Install {name} first.")
