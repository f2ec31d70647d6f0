"""Build a Windows image in the engine that is to run it, and choose how its containers are isolated."""

import io
import re
import tarfile
from typing import Any

from docker import DockerClient

from farm import progress
from farm.errors import InputError, Refused
from farm.images.oci.delivery import tag_of
from farm.images.oci.engine import BuildFailed, build, engine_errors, inspected, one_at_a_time, pull
from farm.images.windows.install import build_context
from farm.images.windows.parts import TARGET
from farm.model.image import LockedImage, WindowsImage

_SERVER_2022, _WINDOWS_11 = 20348, 22000
# Hyper-V would give the build 1 GB, and Visual Studio's installer needs 2.
_BUILD_MEMORY = 4 << 30


def ensure_windows_image(client: DockerClient, image: LockedImage) -> tuple[str, str]:
    """The image's name in the engine, and the isolation that its containers need there."""
    if not isinstance(image, WindowsImage):
        raise InputError(
            f"The image {image.name!r} is no Windows container image.",
            'Name one that extends "windows", or use a pool with sandbox = "host".',
        )
    tag = tag_of(image)
    with engine_errors(f"get the image {image.name!r}"):
        engine = client.api.info()
        require_windows_containers(engine, "this machine")
        with one_at_a_time(engine):
            built = inspected(client, tag)
            details = built or inspected(client, image.base) or _pull_base(client, image)
            isolation = choose_isolation(engine, details["OsVersion"], image.name)
            if not built:
                _build(client, image, isolation)
    return tag, isolation


def require_windows_containers(engine: dict[str, Any], machine: str) -> None:
    if engine["OSType"] != TARGET.system.name:
        raise Refused(
            f"Docker on {machine} runs Linux containers, which cannot build for {TARGET.name}.",
            'Switch it to Windows containers, or use a pool with sandbox = "host".',
        )


def choose_isolation(engine: dict[str, Any], image_version: str, name: str) -> str:
    """Process isolation where the builds allow it, since it has the whole machine and starts quickly."""
    host, wanted = (
        _build_number(engine.get("OSVersion") or engine["KernelVersion"]),
        _build_number(image_version),
    )
    if wanted == host or (wanted == _SERVER_2022 and host >= _WINDOWS_11):
        return "process"
    if wanted < host:
        return "hyperv"
    raise _too_new(name, f"The image is of build {wanted}, and the machine of build {host}.")


def _build_number(version: str) -> int:
    found = re.match(r"10\.0[. ](\d+)", version)
    if not found:
        raise Refused(f"Docker reports the Windows version {version!r}.", "Use Windows Server 2019 or later.")
    return int(found[1])


def _too_new(name: str, detail: str) -> Refused:
    return Refused(
        f"Neither process nor Hyper-V isolation runs the image {name!r} on this older Windows. {detail}",
        'Set windows.base to an image of the machine\'s own release, or use sandbox = "host".',
    )


def _pull_base(client: DockerClient, image: WindowsImage) -> dict[str, Any]:
    try:
        pull(client, image.base, image.target)
    except Refused as error:
        # An engine does not pull what is newer than its own Windows.
        if "no matching manifest" in error.message:
            raise _too_new(image.name, error.message) from error
        raise
    return client.images.get(image.base).attrs


def _build(client: DockerClient, image: LockedImage, isolation: str) -> None:
    progress.note(f"Building the image {image.name}, which is done once for each engine")
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name, content in build_context(image).items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    context.seek(0)
    options = {"tag": tag_of(image), "isolation": isolation, "container_limits": {"memory": _BUILD_MEMORY}}
    try:
        build(client, context, "Installing ", **options)
    except BuildFailed as failure:
        advice = "See the lines above."
        if isolation == "hyperv":
            advice += " This machine's build needs Hyper-V for it: enable that, or change windows.base."
        raise Refused(failure.told(f"The image {image.name!r} failed"), advice) from None
