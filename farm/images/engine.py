"""Find the local Docker engine, and get an image into any engine."""

import copy
import os
import re
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from farm.errors import FarmError, InfrastructureError, InputError, Refused
from farm.files import CHUNK, sha256_of_data
from farm.images.archive import LAYERS_LABEL, LayerTar, image_archive
from farm.images.assemble import exclusively, mounts
from farm.images.layout import DOCKER_ARCHITECTURES
from farm.progress import Progress
from farm.spec.locked_image import LockedImage

if TYPE_CHECKING:
    from docker import APIClient, DockerClient

_ANSWER_SECONDS = 10
REQUEST_SECONDS = 300
_TRANSFER_SECONDS = 3600
FOR_GOOD = re.compile(r"unauthorized|denied|not found|manifest unknown|no matching manifest|no basic auth")


class EngineFailed(InfrastructureError):
    """Its cause is what docker-py raised."""


def local_engine() -> "DockerClient | None":
    """The engine that the `docker` command would use, if it answers."""
    import docker
    from docker.errors import DockerException
    from docker.utils import kwargs_from_env, parse_host

    try:
        options: dict[str, Any] = dict(kwargs_from_env())
        if "base_url" not in options:
            context = docker.ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT") or None)
            if context is None:
                return None
            if context.Name != "default":
                options = {"base_url": context.Host, "tls": context.TLSConfig}
        address = str(parse_host(options.get("base_url"), is_win32=os.name == "nt"))
        if sys.platform != "win32" and address.startswith("http+unix://"):
            # docker-py leaves its socket open when nobody listens.
            with socket.socket(socket.AF_UNIX) as knock:
                knock.settimeout(_ANSWER_SECONDS)
                knock.connect("/" + address.removeprefix("http+unix://").lstrip("/"))
        # Asking for the version is the test of whether it answers.
        client = docker.DockerClient(version="auto", timeout=_ANSWER_SECONDS, **options)
    except (DockerException, OSError):
        return None
    client.api.timeout = REQUEST_SECONDS
    return client


def ensure_image(
    client: "DockerClient", image: LockedImage, progress: Progress, mirror: str | None = None
) -> str:
    """The name under which the engine runs the image. It is loaded or pulled only if it is missing."""
    name = image.oci or tag_of(image)
    with engine_errors(f"get the image {image.name!r}"):
        if find_image(client, image):
            return name
        # One at a time for each engine, so that an image finds the layers that it shares with the last.
        engine = client.api.info()
        with exclusively(sha256_of_data([engine.get("ID"), engine.get("Name")]), progress):
            if find_image(client, image):
                return name
            if image.oci:
                return _pull_or_copy(client, image, progress)
            _load(client, image, progress, mirror)
    return name


def find_image(client: "DockerClient", image: LockedImage) -> str | None:
    name = image.oci or tag_of(image)
    return name if inspected(client, name) else None


def tag_of(image: LockedImage) -> str:
    repository = re.sub(r"[^a-z0-9]+", "-", image.name.lower()).strip("-")
    return f"wheelfarm/{repository}:{image.identity[:24]}"


def inspected(client: "DockerClient", name: str) -> dict[str, Any] | None:
    from docker.errors import NotFound

    try:
        return client.images.get(name).attrs
    except NotFound:
        return None


@contextmanager
def engine_errors(action: str) -> Iterator[None]:
    from docker.errors import DockerException
    from urllib3.exceptions import HTTPError

    try:
        yield
    except (DockerException, HTTPError, OSError) as error:
        reason = getattr(error, "explanation", None) or error
        raise EngineFailed(
            f"Docker could not {action}: {reason}.", "Check that the engine is running and has free space."
        ) from error


def checked(events: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The engine reports a late failure inside a reply whose status has already said that all is well."""
    from docker.errors import DockerException

    for event in events:
        if "error" in event:
            raise DockerException(event["error"])
        yield event


def pull(client: "DockerClient", reference: str, platform: str, progress: Progress) -> None:
    from docker.errors import DockerException

    architecture = DOCKER_ARCHITECTURES.get(platform)
    received: dict[str, int] = {}
    progress.note(f"Pulling {reference}")
    try:
        events = client.api.pull(
            reference, stream=True, decode=True, platform=architecture and f"linux/{architecture}"
        )
        with progress.transfer(reference.partition("@")[0], None) as advance:
            for event in checked(events):
                if event.get("status") == "Downloading":
                    count = event.get("progressDetail", {}).get("current", 0)
                    advance(max(count - received.get(event["id"], 0), 0))
                    received[event["id"]] = count
    except DockerException as error:
        reason = str(getattr(error, "explanation", None) or error)
        raise (Refused if FOR_GOOD.search(reason) else InfrastructureError)(
            f"Could not pull {reference}: {reason}.", "Check the name, the network and `docker login`."
        ) from error


def _load(client: "DockerClient", image: LockedImage, progress: Progress, mirror: str | None) -> None:
    from docker.errors import DockerException

    system, *prefixes = mounts(image, progress, mirror)
    # An engine shares only the lowest layers, and the system layer differs from image to image.
    stack = [*prefixes, system]
    names = [folder.name for folder, _ in stack]

    def send(present: list[str]) -> None:
        missing = [LayerTar(folder, prefix) for folder, prefix in stack[len(present) :]]
        stream = image_archive(image, tag_of(image), ",".join(names), present, missing)
        with progress.transfer(f"Loading {image.name} into Docker", sum(t.size for t in missing)) as advance:
            _upload(client, stream, advance)

    present = _shared_layers(client, names)
    try:
        send(present)
    except DockerException:
        if not present:
            raise
        # An engine that keeps its images in containerd may want every layer, even those that it has.
        send([])


def _shared_layers(client: "DockerClient", names: list[str]) -> list[str]:
    """The engine's digests for the longest run of these layers that it has, from the lowest one up."""
    best: list[str] = []
    for listed in client.api.images(filters={"label": LAYERS_LABEL}):
        theirs = listed["Labels"][LAYERS_LABEL].split(",")
        count = next((i for i, name in enumerate(names) if theirs[i : i + 1] != [name]), len(names))
        if count > len(best) and (details := inspected(client, listed["Id"])):
            best = details["RootFS"]["Layers"][:count]
    return best


def _pull_or_copy(client: "DockerClient", image: LockedImage, progress: Progress) -> str:
    reference = str(image.oci)
    if reference.startswith("sha256:"):
        failure: FarmError = InputError(
            f"The image {image.name!r} is pinned as {reference}, "
            "which is in no registry and not in this engine.",
            "Push it from the machine that has it and name it by that reference, "
            "or delete it from the lock file to pin a new one.",
        )
    else:
        try:
            pull(client, reference, image.platform, progress)
            return reference
        except InfrastructureError as error:
            # A host may be unable to reach a registry that the controller can.
            failure = error
    if local := local_engine():
        with closing(local):
            if details := inspected(local, reference):
                # A copy does not keep its digest, so it goes by its id.
                if not inspected(client, details["Id"]):
                    with progress.transfer(f"Copying the image {image.name}", details.get("Size")) as advance:
                        _upload(client, _patient(local).get_image(details["Id"], CHUNK), advance)
                return str(details["Id"])
    raise failure


def _upload(client: "DockerClient", chunks: Iterable[bytes], advance: Callable[[int], None]) -> None:
    def counted() -> Iterator[bytes]:
        for chunk in chunks:
            yield chunk
            advance(len(chunk))

    events = _patient(client).load_image(counted(), quiet=True)  # type: ignore[no-untyped-call]
    for _ in checked(events):
        pass


def _patient(client: "DockerClient") -> "APIClient":
    """The same connections with a longer time limit: an engine is silent while it unpacks gigabytes."""
    api = copy.copy(client.api)
    vars(api).update(vars(client.api), timeout=_TRANSFER_SECONDS)
    return api
