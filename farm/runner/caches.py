"""Point Bazel and ccache at the shared cache. Nothing here may change what a build produces."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress
from typing import Any, Callable, Dict, List, Optional
from urllib.parse import urlsplit

from .bazelrc import write_bazelrc
from .compilers import write_compilers
from .files import write_bytes, write_text
from .places import WINDOWS, Places
from .wrappers import write_program, write_script

_PORTS = {"http": 80, "https": 443, "grpc": 443, "grpcs": 443}

Server = Dict[str, Any]


class CacheUnavailable(Exception):
    """The cache failed, and the config requires it."""


def mark_cache_failed(places: Places, how: str) -> None:
    write_text(places.job + "/cache-failed", how)


class Caches:
    def __init__(self, places: Places, job: Dict[str, Any], attempt: Dict[str, Any]) -> None:
        self._places, self._job, self._attempt = places, job, attempt
        self._cache = attempt["cache"] or {}
        self._ccache: Optional[str] = None
        servers = [self._cache[client] for client in ("bazel", "ccache") if self._cache]
        self.secrets: List[str] = [secret for server in servers for secret in server["secrets"]]

    def set_up(self, say: Callable[[str], None]) -> Dict[str, str]:
        """Write the clients' settings, and return the variables that lead to them."""
        places, path = self._places, self._job["env"]["PATH"]
        urls = {self._cache[client]["url"] for client in ("bazel", "ccache") if self._cache}
        answering = {url for url in urls if self._answers(url, say)}
        bazel, ccache = (
            self._cache[client] if answering and self._cache[client]["url"] in answering else None
            for client in ("bazel", "ccache")
        )
        real_bazel = shutil.which("bazel", path=path)
        if real_bazel and self._job["bazel"]:
            write_bazelrc(places, self._job, self._attempt, bazel)
            write = write_program if WINDOWS else write_script
            write(places.shims + "/bazel", self._job["python"], places.runner, "bazel", real_bazel)
        if WINDOWS:
            return {}
        self._ccache = shutil.which("ccache", path=path) if ccache else None
        write_compilers(places, path, self._ccache)
        if not (ccache and self._ccache):
            return {"CCACHE_DISABLE": "1"}
        write_text(places.ccache + "/ccache.conf", self._ccache_settings(ccache), 0o600)
        # A build that calls ccache itself then goes on to the scripts, and gets no way around their care.
        write_text(places.ccache + "/off.conf", "disable = true\n")
        return {"CCACHE_DIR": places.ccache, "CCACHE_CONFIGPATH": places.ccache + "/off.conf"}

    def _preprocessor(self) -> str:
        import pkgutil

        program = self._places.ccache + "/compile_inputs"
        write_bytes(program + ".py", pkgutil.get_data(str(__package__), "compile_inputs.py") or b"")
        write_script(program, self._job["python"], "-I", "-S", program + ".py")
        return program

    def _answers(self, url: str, say: Callable[[str], None]) -> bool:
        parts = urlsplit(url)
        try:
            socket.create_connection((parts.hostname, parts.port or _PORTS[parts.scheme]), timeout=5).close()
        except OSError as error:
            self._failed(f"{parts.netloc} does not answer ({error.strerror or error})", say)
            return False
        return True

    def _ccache_settings(self, server: Server) -> str:
        from urllib.parse import quote

        url = urlsplit(server["url"])
        attributes = ["layout=bazel", "connect-timeout=5000", "operation-timeout=60000"]
        attributes.append("read-only=" + str(self._cache["read_only"]).lower())
        if server["authorization"]:
            attributes.append("header=" + quote("Authorization=" + server["authorization"]))
        if url.scheme == "https":
            from .relay import relay

            attributes.append("header=" + quote("Host=" + url.netloc))
            port = relay(str(url.hostname), url.port or 443, server["ca"])
            url = url._replace(scheme="http", netloc=f"127.0.0.1:{port}")
        image = self._job["image"]
        settings = {
            "remote_storage": "|".join([f"{url.geturl()}/ccache-{image}", *attributes]),
            "remote_only": "true",
            # The image stands for the compiler, and for every tool that the compiler starts.
            "namespace": image,
            "compiler_check": "content",
            "direct_mode": "false",
            "prefix_command_cpp": self._preprocessor(),
        }
        return "".join(f"{name} = {value}\n" for name, value in settings.items())

    def sum_up(self, env: Dict[str, str], say: Callable[[str], None]) -> None:
        """It never raises, since it also follows a failure, whose reason must stand."""
        with suppress(OSError, ValueError, CacheUnavailable):
            if self._ccache and any(len(name) == 1 for name in os.listdir(self._places.ccache)):
                self._count(self._ccache, env, say)

    def _count(self, ccache: str, env: Dict[str, str], say: Callable[[str], None]) -> None:
        printed = subprocess.run([ccache, "--print-stats"], env=env, stdout=subprocess.PIPE).stdout
        counts = {name: int(n) for name, n in (line.split() for line in printed.decode().splitlines())}
        hits = counts.get("preprocessed_cache_hit", 0)
        say("farm: ccache: {} hits, {} misses".format(hits, counts.get("cache_miss", 0)))
        faults = counts.get("remote_storage_error", 0) + counts.get("remote_storage_timeout", 0)
        if faults:
            self._failed(f"{faults} of ccache's requests failed", say)

    def check_required(self) -> None:
        marker = self._places.job + "/cache-failed"
        if self._cache.get("required") and os.path.exists(marker):
            with open(marker, encoding="utf-8", errors="replace") as stream:
                raise CacheUnavailable("the cache is required, and " + stream.read(500))

    def _failed(self, how: str, say: Callable[[str], None]) -> None:
        mark_cache_failed(self._places, how)
        self.check_required()
        say("farm: went on without the cache: " + how)
