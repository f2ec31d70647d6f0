"""A loopback server in the place of the sites that offer installers, and of a registry."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        content = self.server.files.get(self.path, f"the content of {self.path}".encode())
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Type", "text/html" if "login" in self.path else "application/octet-stream")
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        self.wfile.write(content or b"")

    def log_message(self, *arguments):
        pass


@contextmanager
def vendor():
    """Every path has a file, unless `files` says otherwise."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.asked, server.host = {}, [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def redirect(farm, server, name="windows", head='pythons = ["3.12"]', parts=()):
    """Define the built-in image anew, with every address on the server."""
    parts = ["msvc-14.40.33807", "msys2", "patch", "unzip", "git", "bazel", "python-3.12", *parts]
    addresses = "".join(f'"{part}" = "http://{server.host}/{part}"\n' for part in parts)
    windows = f'[windows]\nbase = "{server.host}/servercore:ltsc"\n[windows.downloads]\n{addresses}'
    farm.write(f"images/{name}.toml", f'extends = "{name}"\n{head}\n{windows}')
