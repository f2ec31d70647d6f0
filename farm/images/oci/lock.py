"""Pin an image that the farm does not assemble: one from a registry, the local engine or a Dockerfile."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from docker import DockerClient
from docker.auth import resolve_repository_name
from docker.utils import create_archive, exclude_paths, parse_repository_tag

from farm import progress
from farm.errors import InfrastructureError, InputError, Refused
from farm.images.oci import dockerfile
from farm.images.oci.delivery import ensure_image
from farm.images.oci.engine import BuildFailed, build, engine_errors, inspected, local_engine, pull
from farm.images.oci.probe import probe
from farm.model.image import LockedImage, OciImage
from farm.platforms import TARGETS
from farm.platforms.base import Target
from farm.text import read_text


def lock_foreign(
    origin: Path | str,
    platform: str,
    bases: Mapping[str, LockedImage],
    mirror: str | None,
) -> OciImage:
    """`origin` is a Dockerfile or an OCI reference. `bases` are the farm's images that a Dockerfile names."""
    if not (target := TARGETS[platform]).oci_platform:
        raise InputError(f"The image {origin} cannot be locked for {platform}.", "Name another image.")
    client = local_engine()
    if client is None:
        raise InputError(
            f"Locking the image {origin} needs a Docker engine, and none answers.",
            "Start one, set DOCKER_HOST, or use an image that extends a built-in one.",
        )
    with closing(client), engine_errors(f"lock the image {origin}"):
        if isinstance(origin, Path):
            tags = {name: ensure_image(client, base, mirror) for name, base in bases.items()}
            oci = _build(client, origin, tags, target)
        else:
            oci = _resolve(client, origin, target)
        details = client.images.get(oci).attrs
        if (found := f"{details['Os']}/{details['Architecture']}") != target.oci_platform:
            raise InputError(
                f"The image {origin} is for {found}, not {platform}.",
                "Name another image for those cells.",
            )
        image = probe(client, oci, str(origin), platform)
        if oci == details["Id"]:
            # Without a tag of its own, it would be deleted as unused once its old tag moved on.
            client.api.tag(oci, "wheelfarm/pinned", oci.removeprefix("sha256:")[:24])
        return image


def _resolve(client: DockerClient, reference: str, target: Target) -> str:
    local = inspected(client, reference)
    digest = reference.partition("@")[2]
    if local and not digest and not _by_digest(reference, local):
        # It was made here. A registry's image of the same name would be a stranger's.
        return str(local["Id"])
    try:
        pull(client, reference, target)
    except InfrastructureError as error:
        if local:
            progress.warn(f"{error.message} The copy in the local engine is pinned instead.")
        elif isinstance(error, Refused):
            raise InputError(error.message, error.next_step) from error
        else:
            raise
    if digest:
        return f"{_repository(reference)}@{digest}"
    details = client.images.get(reference).attrs
    return _by_digest(reference, details) or str(details["Id"])


def _repository(reference: str) -> str:
    return parse_repository_tag(reference.partition("@")[0])[0]


def _by_digest(reference: str, details: dict[str, Any]) -> str | None:
    """The image's digest in the reference's own repository."""

    def place(name: str) -> tuple[str, str]:
        registry, path = resolve_repository_name(_repository(name))
        return registry, path.removeprefix("library/")

    return next((name for name in details.get("RepoDigests") or () if place(name) == place(reference)), None)


def _build(client: DockerClient, path: Path, tags: Mapping[str, str], target: Target) -> str:
    progress.note(f"Building {path}")
    files = set(dockerfile.copied_files(path))
    if (ignore := path.parent / ".dockerignore").is_file():
        lines = [line.strip() for line in read_text(ignore).splitlines()]
        kept = exclude_paths(str(path.parent), [line for line in lines if line and line[0] != "#"])
        files &= {Path(name).as_posix() for name in kept}
    rewritten = ".wheelfarm.Dockerfile"
    extra = [(rewritten, dockerfile.with_bases(path, tags)), (".dockerignore", f".dockerignore\n{rewritten}")]
    with TemporaryFile() as context:
        create_archive(str(path.parent), sorted(files - {".dockerignore"}), context, extra_files=extra)
        try:
            return build(client, context, "Step ", dockerfile=rewritten, platform=target.oci_platform)
        except BuildFailed as failure:
            raise InputError(failure.told(str(path)), "Correct the Dockerfile.") from None
