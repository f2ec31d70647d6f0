"""The calls to a Docker engine that images need, with its faults as the farm's errors."""

import os
import re
import socket
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import IO, Any

import docker
from docker import DockerClient
from docker.constants import IS_WINDOWS_PLATFORM
from docker.errors import DockerException, NotFound
from docker.tls import TLSConfig
from docker.utils import kwargs_from_env, parse_host
from urllib3.exceptions import HTTPError

from farm import progress
from farm.errors import InfrastructureError, Refused
from farm.files import sha256_of_data
from farm.images.conda.once import exclusively
from farm.platforms.base import Target

_ANSWER_SECONDS = 10
REQUEST_SECONDS = 300
_LAST_LINES = 20
_FOR_GOOD = re.compile(r"unauthorized|denied|not found|manifest unknown|no matching manifest|no basic auth")


class EngineFailed(InfrastructureError):
    """Its cause is what docker-py raised."""


def local_engine() -> DockerClient | None:
    """The engine that the `docker` command would use, if it answers."""
    # Without pywin32, docker-py has no pipes, but still reaches other engines.
    with suppress(ImportError):
        from farm.images.oci import named_pipe

        named_pipe.use_for_docker()
    try:
        options: dict[str, Any] = dict(kwargs_from_env())
        if "base_url" not in options:
            context = docker.ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT") or None)
            if context is None:
                return None
            if context.Name != "default":
                options = {"base_url": context.Host, "tls": context.TLSConfig}
        address = str(parse_host(options.get("base_url"), IS_WINDOWS_PLATFORM))
        if hasattr(socket, "AF_UNIX") and address.startswith("http+unix://"):
            # docker-py leaves its socket open when nobody listens.
            with socket.socket(socket.AF_UNIX) as knock:
                knock.settimeout(_ANSWER_SECONDS)
                knock.connect("/" + address.removeprefix("http+unix://").lstrip("/"))
        if options.get("tls"):
            options["tls"] = _with_its_own_authority(options["tls"])
        # Asking for the version is the test of whether it answers.
        client = docker.DockerClient(version="auto", timeout=_ANSWER_SECONDS, **options)
    except (DockerException, OSError):
        return None
    client.api.timeout = REQUEST_SECONDS
    return client


def _with_its_own_authority(settings: Any) -> Any:
    """requests prefers REQUESTS_CA_BUNDLE to a session's authority, but not to that of a single request."""

    class Settings(TLSConfig):
        def configure_client(self, client: Any) -> None:
            settings.configure_client(client)
            client.request = partial(client.request, verify=client.verify)

    return Settings()


def inspected(client: DockerClient, name: str) -> dict[str, Any] | None:
    try:
        return client.images.get(name).attrs
    except NotFound:
        return None


@contextmanager
def engine_errors(action: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, HTTPError, OSError) as error:
        raise EngineFailed(
            f"Docker could not {action}: {_reason(error)}.",
            "Check that the engine is running and has free space.",
        ) from error


def checked(events: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The engine reports a late failure inside a reply whose status has already said that all is well."""
    for event in events:
        if "error" in event:
            raise DockerException(event["error"])
        yield event


@contextmanager
def registry_errors(action: str, advice: str) -> Iterator[None]:
    try:
        yield
    except DockerException as error:
        kind = Refused if _FOR_GOOD.search(_reason(error)) else InfrastructureError
        raise kind(f"Could not {action}: {_reason(error)}.", advice) from error


def _reason(error: Exception) -> str:
    return str(getattr(error, "explanation", None) or error)


def one_at_a_time(engine: dict[str, Any]) -> AbstractContextManager[None]:
    """The turn to add an image to the engine that gave this description of itself."""
    return exclusively(sha256_of_data([engine.get("ID"), engine.get("Name")]))


def pull(client: DockerClient, reference: str, target: Target) -> None:
    received: dict[str, int] = {}
    progress.note(f"Pulling {reference}")
    with registry_errors(f"pull {reference}", "Check the name, the network and `docker login`."):
        events = client.api.pull(reference, stream=True, decode=True, platform=target.oci_platform)
        with progress.transfer(reference.partition("@")[0], None) as advance:
            for event in checked(events):
                if event.get("status") == "Downloading":
                    count = event.get("progressDetail", {}).get("current", 0)
                    advance(max(count - received.get(event["id"], 0), 0))
                    received[event["id"]] = count


class BuildFailed(Exception):
    def __init__(self, reason: str, last_lines: Iterable[str]) -> None:
        self._reason, self._last_lines = reason, last_lines

    def told(self, subject: str) -> str:
        return "\n".join([*self._last_lines, f"{subject}: {self._reason}."])


def build(client: DockerClient, context: IO[bytes], news: str, **options: Any) -> str:
    """Build a tar file with a Dockerfile in it, and return the id. Lines that start with `news` are shown."""
    last: deque[str] = deque(maxlen=_LAST_LINES)
    built = ""
    for event in client.api.build(
        fileobj=context, custom_context=True, rm=True, forcerm=True, decode=True, **options
    ):
        if "error" in event:
            raise BuildFailed(event["error"], last)
        built = event.get("aux", {}).get("ID", built)
        for line in filter(str.strip, event.get("stream", "").splitlines()):
            last.append(line)
            if line.startswith(news):
                progress.note(line)
    return built
