"""A run's use of the cache: the embedded server if it needs one, and what jobs are told."""

import base64
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from urllib.parse import quote

from farm.config.settings import Settings
from farm.diagnostics import hide
from farm.errors import InputError, Refused
from farm.home import farm_home
from farm.runner.protocol import Cache, Server
from farm.text import read_text


class CacheSession:
    def __init__(self, settings: Settings, off: bool, token: str, port: int = 0) -> None:
        """`token` and `port` are the embedded server's. A resumed run gives those that its jobs know."""
        self._config = settings.config.cache
        self._off = off or self._config.mode == "off"
        self._token, self.port = token, port
        self._external = None if self._off else external_server(settings)
        self._lock = threading.Lock()
        self._server: ExitStack | None = None

    @property
    def is_on(self) -> bool:
        return not self._off

    def start(self) -> None:
        """Start the embedded server, unless no job will use it. This may be repeated."""
        with self._lock:
            if self._server or self._off or self._serves_ccache():
                return
            from farm.cache.server import embedded

            reading, server = self._config.mode == "read-only", ExitStack()
            write, read = ([], [self._token]) if reading else ([self._token], [])
            folder, size = farm_home() / "cache", self._config.max_size
            serving = partial(embedded, folder, max_size=size, write_tokens=write, read_tokens=read)
            try:
                self.port = server.enter_context(serving(port=self.port))
            except Refused:
                self.port = server.enter_context(serving(port=0))
            self._server = server

    def close(self) -> None:
        if self._server:
            self._server.close()

    def for_job(self, reach: Callable[[int], str]) -> Cache | None:
        """`reach` tells how the job's machine finds a port of the controller."""
        if self._off:
            return None
        self.start()
        ccache = self._external
        if not (ccache and self._serves_ccache()):
            ccache = _server(f"http://{reach(self.port)}", self._token)
        reading = self._config.mode == "read-only"
        return Cache(self._external or ccache, ccache, reading, self._config.required)

    def _serves_ccache(self) -> bool:
        # ccache does not speak gRPC, so beside such a server it uses the embedded one.
        return (self._config.url or "").startswith("http")


def _external_token(settings: Settings) -> str | None:
    config = settings.config.cache
    if config.token_env:
        token, key, advice = os.environ.get(config.token_env, ""), "token_env", f"Set {config.token_env}."
    elif config.token_file:
        token, key, advice = _read(settings, "token_file", config.token_file), "token_file", "Write it there."
    else:
        return None
    if not (token := token.strip()) or not token.isprintable():
        raise InputError(f"{settings.describe(f'cache.{key}')}: There is no one-line token.", advice)
    return token


def external_server(settings: Settings) -> Server | None:
    config = settings.config.cache
    if not config.url:
        return None
    authorities = _read(settings, "ca_file", config.ca_file) if config.ca_file else None
    return _server(config.url.rstrip("/"), _external_token(settings), config.user, authorities)


def _server(url: str, token: str | None, user: str | None = None, ca: str | None = None) -> Server:
    if token is None:
        return Server(url, ca=ca)
    sent = base64.b64encode(f"{user}:{token}".encode()).decode() if user else token
    hide(token, sent)
    return Server(
        url=url,
        authorization=f"{'Basic' if user else 'Bearer'} {sent}",
        userinfo=f"{quote(user or 'farm', safe='')}:{quote(token, safe='')}",
        secrets=sorted({token, sent, quote(sent), quote(token, safe="")}),
        ca=ca,
    )


def _read(settings: Settings, key: str, path: str) -> str:
    try:
        return read_text(settings.resolve(path), "replace")
    except OSError as error:
        place = settings.describe(f"cache.{key}")
        raise InputError(f"{place}: {path} cannot be read: {error.strerror}.", "Correct the path.") from None
