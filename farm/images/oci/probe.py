"""Find out what a container image holds, by running a shell in it."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING

from farm.errors import InputError
from farm.images.conda.layout import in_order
from farm.model.image import OciImage

if TYPE_CHECKING:
    from docker import DockerClient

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


def probe(client: "DockerClient", oci: str, shown: str, platform: str) -> OciImage:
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


def _run(client: "DockerClient", oci: str, shown: str) -> str:
    from docker.errors import APIError, NotFound
    from docker.types import LogConfig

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
