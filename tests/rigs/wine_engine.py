"""The Docker API as a Windows engine serves it, with its refusals. Containers are processes under Wine.

They share one drive, so only one exists at a time. A build checks its context and installs nothing.
"""

import base64
import io
import json
import os
import re
import select
import shutil
import struct
import subprocess
import tarfile
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.rigs.servers import HttpHandler, HttpServer, in_a_thread

_NOT_ON_WINDOWS = ("PidsLimit", "Ulimits", "MemorySwap", "CpusetCpus", "CpuPeriod", "ReadonlyRootfs")
_NOT_ON_WINDOWS += ("CapDrop", "DeviceRequests", "ShmSize", "SecurityOpt")


class Refusal(Exception):
    pass


@dataclass
class Container:
    config: dict
    process: subprocess.Popen | None = None
    others: list = field(default_factory=list)

    @property
    def running(self):
        return bool(self.process) and self.process.poll() is None

    def stop(self):
        for process in filter(None, [self.process, *self.others]):
            process.kill()
            process.wait()


class Engine(HttpServer):
    def __init__(self, wine, host_build, base_build, has_hyperv=True, system="windows"):
        super().__init__(Handler)
        self.wine, self.system, self.has_hyperv = wine, system, has_hyperv
        self.host_build, self.base_build = host_build, base_build
        self.images, self.containers, self.execs = set(), {}, []
        self.builds, self.created, self.refusals = [], [], []
        self.drive = threading.Lock()
        self.url = f"tcp://{self.host}"

    def check_isolation(self, isolation):
        newer = self.base_build == 20348 and self.host_build >= 22000
        if isolation == "hyperv" and not self.has_hyperv:
            raise Refusal(500, "hcs::CreateComputeSystem: The request is not supported")
        if isolation != "hyperv" and self.host_build != self.base_build and not newer:
            raise Refusal(500, "The container operating system does not match the host operating system")


class Handler(HttpHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        url = urlsplit(self.path)
        self.query, self.body = dict(parse_qsl(url.query)), self.read_body()
        request = f"{self.command} {unquote(re.sub(r'^/v[0-9.]+', '', url.path))}"
        try:
            for pattern, method in ROUTES.items():
                if match := re.fullmatch(pattern, request):
                    return method(self, *match.groups())
            raise Refusal(404, "page not found")
        except Refusal as refusal:
            status, message = refusal.args
            self.server.refusals += [message] if status not in (404, 409) else []
            return self.reply({"message": message}, status)

    do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = serve

    def reply(self, content=b"", status=200, **headers):
        self.send(status, content if isinstance(content, bytes) else json.dumps(content).encode(), headers)

    def events(self, *events):
        lines = [json.dumps(event).encode() for event in events]
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(line), line) for line in [*lines, b""]))

    def info(self):
        build = self.server.host_build
        versions = {"OSVersion": f"10.0.{build}", "ServerVersion": "27.3.1", "OperatingSystem": "Windows"}
        self.reply(
            {"ID": self.server.url, "OSType": self.server.system, "NCPU": 2, "MemTotal": 8 << 30, **versions}
        )

    def image(self, name):
        if name not in self.server.images:
            raise Refusal(404, f"No such image: {name}")
        self.reply({"Id": name, "Os": "windows", "OsVersion": f"10.0.{self.server.base_build}.1"})

    def pull(self):
        if self.server.base_build > self.server.host_build:
            platform = f"windows/amd64 10.0.{self.server.host_build}"
            return self.events({"error": f"no matching manifest for {platform} in the manifest list entries"})
        self.server.images.add(f"{self.query['fromImage']}@{self.query['tag']}")
        return self.events({"status": "Pull complete"})

    def build(self):
        with tarfile.open(fileobj=io.BytesIO(self.body)) as archive:
            files = {member.name: archive.extractfile(member).read().decode() for member in archive}
        self.server.builds.append((self.query, files))
        try:
            self.server.check_isolation(self.query.get("isolation"))
            if re.search(r"^ARG BASE=(.*)", files["Dockerfile"], re.M)[1] not in self.server.images:
                raise Refusal(500, "manifest unknown")
        except Refusal as refusal:
            return self.events({"error": refusal.args[1]})
        self.server.images.add(self.query["t"])
        return self.events({"stream": "Successfully built\n"})

    def create(self):
        config = json.loads(self.body)
        host = config["HostConfig"]
        for option in filter(host.get, _NOT_ON_WINDOWS):
            raise Refusal(400, f"invalid option: Windows does not support {option}")
        if host.get("NetworkMode") == "host" or config.get("User") == "0:0" or host.get("Mounts"):
            raise Refusal(400, "network host, user 0:0 and Linux mounts are not found on Windows")
        if config["Image"] not in self.server.images:
            raise Refusal(404, "No such image")
        if not self.server.drive.acquire(timeout=120):
            raise Refusal(500, "the last container was never removed")
        self.server.wine.path("/farm").mkdir()
        self.server.containers[self.query["name"]] = Container(config)
        self.server.created.append(config)
        self.reply({"Id": self.query["name"]}, 201)

    def container(self, name):
        if name not in self.server.containers:
            raise Refusal(404, f"No such container: {name}")
        return self.server.containers[name]

    def inspect(self, name):
        container = self.container(name)
        status = "running" if container.running else "exited" if container.process else "created"
        state = {"Running": container.running, "Status": status, "OOMKilled": False}
        self.reply({"State": state, "Config": container.config})

    def start(self, name):
        container = self.container(name)
        self.server.check_isolation(container.config["HostConfig"].get("Isolation"))
        nowhere = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        argv = [*container.config["Entrypoint"], *container.config["Cmd"]]
        container.process = self.server.wine.start(*argv, cwd=self.server.wine.path("/"), **nowhere)
        threading.Thread(target=lambda: (container.process.wait(), container.stop()), daemon=True).start()
        self.reply(status=204)

    def archive(self, name):
        container, path = self.container(name), self.server.wine.path(self.query["path"])
        if container.running and container.config["HostConfig"].get("Isolation") == "hyperv":
            raise Refusal(500, "filesystem operations against a running Hyper-V container are not supported")
        if not path.exists():
            raise Refusal(404, "Could not find the file")
        if self.command == "PUT":
            with tarfile.open(fileobj=io.BytesIO(self.body)) as archive:
                for member in filter(tarfile.TarInfo.isreg, archive):
                    (path / member.name).parent.mkdir(parents=True, exist_ok=True)
                    (path / member.name).write_bytes(archive.extractfile(member).read())
            return self.reply()
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w") as archive:
            archive.add(path, path.name)
        facts = base64.b64encode(json.dumps({"size": path.stat().st_size}).encode()).decode()
        return self.reply(content.getvalue(), **{"X-Docker-Container-Path-Stat": facts})

    def create_exec(self, name):
        if not self.container(name).running:
            raise Refusal(409, "container is not running")
        self.server.execs.append(wanted := json.loads(self.body) | {"container": self.container(name)})
        self.reply({"Id": str(next(n for n, known in enumerate(self.server.execs) if known is wanted))}, 201)

    def start_exec(self, number):
        wanted = self.server.execs[int(number)]
        self.wfile.write(b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
        self.close_connection = True
        with self.server.wine.start(*wanted["Cmd"], bufsize=0) as process:
            wanted["process"] = process
            wanted["container"].others.append(process)
            if not wanted["container"].running:
                process.kill()
            if wanted["AttachStdin"]:
                threading.Thread(target=self.feed, args=(process,), daemon=True).start()
            channels = {process.stdout: 1, process.stderr: 2}
            with suppress(OSError):
                while channels:
                    for pipe in select.select(channels, [], [])[0]:
                        if not (data := os.read(pipe.fileno(), 1 << 16)):
                            del channels[pipe]
                        elif pipe is process.stdout or wanted["AttachStderr"]:
                            self.wfile.write(struct.pack(">BxxxI", channels[pipe], len(data)) + data)
            with suppress(OSError):
                self.connection.shutdown(2)

    def feed(self, process):
        with suppress(OSError, ValueError):
            while data := self.connection.recv(1 << 16):
                process.stdin.write(data)
            process.stdin.close()

    def inspect_exec(self, number):
        code = self.server.execs[int(number)]["process"].poll()
        self.reply({"Running": code is None, "ExitCode": code})

    def remove(self, name):
        self.container(name).stop()
        if self.server.containers.pop(name, None):
            shutil.rmtree(self.server.wine.path("/farm"))
            self.server.drive.release()
        self.reply(status=204)


ROUTES = {
    "GET /version": lambda handler: handler.reply({"ApiVersion": "1.47"}),
    "(?:GET|HEAD) /_ping": lambda handler: handler.reply(b"OK", **{"Api-Version": "1.47"}),
    "GET /info": Handler.info,
    "GET /images/(.+)/json": Handler.image,
    "POST /images/create": Handler.pull,
    "POST /build": Handler.build,
    "GET /containers/json": lambda handler: handler.reply(
        [{"Id": name} for name in handler.server.containers]
    ),
    "POST /containers/create": Handler.create,
    "GET /containers/(.+)/json": Handler.inspect,
    "POST /containers/(.+)/start": Handler.start,
    "(?:GET|HEAD|PUT) /containers/(.+)/archive": Handler.archive,
    "POST /containers/(.+)/exec": Handler.create_exec,
    "POST /exec/(.+)/start": Handler.start_exec,
    "GET /exec/(.+)/json": Handler.inspect_exec,
    "DELETE /containers/(.+)": Handler.remove,
    "GET /volumes": lambda handler: handler.reply({"Volumes": [], "Warnings": None}),
}


@contextmanager
def windows_engine(wine, **facts):
    shutil.rmtree(wine.path("/farm"), ignore_errors=True)
    with in_a_thread(Engine(wine, **facts)) as engine:
        try:
            yield engine
        finally:
            for container in engine.containers.values():
                container.stop()
