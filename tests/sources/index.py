"""A small HTTP server that is also a PEP 503 package index."""

import hashlib
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from farm.downloads import PackageIndex


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.index = PackageIndex(f"{self.url}/simple/")
        self.pages = {}
        self.requests = []

    def publish(self, file, data):
        project = re.sub(r"[-_.]+", "-", re.split(r"-\d", file)[0]).lower()
        link = f'<a href="/files/{file}#sha256={sha256(data)}">{file}</a>\n'
        self.pages[f"/simple/{project}/"] = self.pages.get(f"/simple/{project}/", b"") + link.encode()
        self.pages[f"/files/{file}"] = data


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = self.server.pages.get(self.path.partition("?")[0])
        self.send_response(404 if body is None else 200)
        self.send_header(
            "Content-Type", "text/html" if "/simple/" in self.path else "application/octet-stream"
        )
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        return body or b""

    def do_GET(self):
        self.server.requests.append(self.path)
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@contextmanager
def serving_index():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
