"""Pin an image that the farm does not assemble: one from a registry, the local engine or a Dockerfile."""

import re
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from docker import DockerClient
from docker.auth import resolve_repository_name
from docker.errors import APIError, NotFound
from docker.types import LogConfig
from docker.utils import create_archive, exclude_paths, parse_repository_tag

from farm import progress
from farm.errors import InfrastructureError, InputError, Refused
from farm.images.conda.layout import in_order
from farm.images.oci import dockerfile
from farm.images.oci.delivery import ensure_image
from farm.images.oci.engine import BuildFailed, build, engine_errors, inspected, local_engine, pull
from farm.model.image import LockedImage, OciImage
from farm.platforms import TARGETS
from farm.platforms.base import Target
from farm.text import read_text

_SECONDS = 300
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# Only the shell's own commands, since a small image may have no others. Each line is `KEY ANSWER`.
_SCRIPT = r"""
ask='import sys
if sys.implementation.name == "cpython" and "t" not in sys.abiflags and sys.version_info >= (3, 6):
    print("python %d.%d %s" % (sys.version_info[0], sys.version_info[1], sys.argv[1]))'
try() { [ -x "$1" ] && "$1" -c "$ask" "$1"; }
for python in /opt/python/*/bin/python; do try "$python"; done
IFS=:
for folder in $PATH; do
  for python in "$folder"/python3 "$folder"/python3.? "$folder"/python3.??; do try "$python"; done
done
unset IFS
set -f
echo glibc $(getconf GNU_LIBC_VERSION)
echo cuda $(nvcc --version || "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" --version)
echo gcc $(gcc -dumpfullversion -dumpversion)
for tool in bazel ccache auditwheel patchelf uv; do echo $tool $($tool --version); done
for header in "${CUDA_HOME:-/usr/local/cuda}/include/cudnn_version.h" /usr/include/cudnn_version.h; do
  [ -f "$header" ] || continue
  version=
  while read -r _ name value _; do
    case $name in CUDNN_MAJOR | CUDNN_MINOR | CUDNN_PATCHLEVEL) version=$version.$value ;; esac
  done <"$header"
  echo cudnn $version
done
echo end
"""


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
        image = _probe(client, oci, str(origin), platform)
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


def _probe(client: DockerClient, oci: str, shown: str, platform: str) -> OciImage:
    """The image's facts. The caller fills in its name and definition."""
    pythons: dict[str, str] = {}
    versions: dict[str, str] = {}
    for line in _run(client, oci, shown).splitlines():
        key, _, answer = line.partition(" ")
        if key == "python":
            version, _, path = answer.partition(" ")
            pythons.setdefault(version, path)
        elif found := re.search(r"release (\d+\.\d+)" if key == "cuda" else r"(\d+(\.\d+)+)", answer):
            versions.setdefault(key, found[1])
    if not pythons:
        raise InputError(
            f"The image {shown} has no CPython 3.6 or newer, in /opt/python or on its PATH.",
            "Install one in it.",
        )
    settings = client.images.get(oci).attrs["Config"].get("Env") or []
    env = {name: value for name, _, value in (setting.partition("=") for setting in settings)}
    cuda, glibc = versions.pop("cuda", None), versions.pop("glibc", None)
    return OciImage(
        name=shown,
        platform=platform,
        definition="",
        pythons={version: pythons[version] for version in in_order(pythons)},
        cuda=cuda,
        glibc=glibc,
        tools=versions,
        env={"PATH": _DEFAULT_PATH} | env,
        oci=oci,
    )


def _run(client: DockerClient, oci: str, shown: str) -> str:
    container = client.containers.create(
        oci,
        ["-c", _SCRIPT],
        entrypoint=["/bin/sh"],
        network_mode="none",
        log_config=LogConfig(type="json-file"),
    )
    reason = ""
    try:
        container.start()
        container.wait(timeout=_SECONDS)
        output = container.logs(stderr=False).decode(errors="replace")
        if output.endswith("end\n"):
            return output
        reason = container.logs(stdout=False, tail=1).decode(errors="replace").strip()
    except APIError as error:
        if "/bin/sh" not in str(error.explanation):
            raise
    finally:
        with suppress(NotFound):
            container.remove(force=True, v=True)
    raise InputError(
        f"The image {shown} cannot run /bin/sh{reason and f' ({reason})'}.",
        "Use an image that has a shell, and is for this machine's processor.",
    )
