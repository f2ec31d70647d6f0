"""Make a Linux wheel work away from the image in which it was built."""

import os
import shutil
import subprocess
import tempfile
import zipfile
from typing import Any, Dict, List

from .places import Failure, say

# The driver's libraries belong to the user's machine, and must never be copied.
_DRIVER = ["libcuda.so*", "libnvidia-ml.so*"]


def binaries(wheel: str) -> List[str]:
    with zipfile.ZipFile(wheel) as archive:
        return [name for name in archive.namelist() if _is_elf(archive, name)]


def _is_elf(archive: zipfile.ZipFile, name: str) -> bool:
    with archive.open(name) as stream:
        return stream.read(4) == b"\x7fELF"


def repair(wheel: str, scratch: str, settings: Dict[str, Any]) -> str:
    """The wheel with the libraries that it needs, and a manylinux tag."""
    name = os.path.basename(wheel)
    if not shutil.which("auditwheel"):
        say(f"note: {name} is not repaired, because the image has no auditwheel")
        return wheel
    folder = tempfile.mkdtemp(dir=scratch)
    argv = ["auditwheel", "repair", "--wheel-dir", folder, wheel]
    argv += ["--plat", settings["platform"]] if settings["platform"] else []
    argv += [part for library in _DRIVER + settings["system_libraries"] for part in ("--exclude", library)]
    env = dict(os.environ)
    env.setdefault("AUDITWHEEL_LD_LIBRARY_PATH", ":".join(settings["library_folders"]))
    if subprocess.call(argv, env=env) or len(os.listdir(folder)) != 1:
        raise Failure(
            f"auditwheel could not repair {name}; "
            "if users have a library that it misses, name that in build.system_libraries"
        )
    return os.path.join(folder, os.listdir(folder)[0])


def without_build_paths(wheel: str, scratch: str) -> Dict[str, str]:
    """New contents for the binaries that look for libraries in absolute folders."""
    replaced: Dict[str, str] = {}
    if not shutil.which("patchelf"):
        return replaced
    with zipfile.ZipFile(wheel) as archive:
        for name in binaries(wheel):
            handle, path = tempfile.mkstemp(dir=scratch)
            with archive.open(name) as stream, open(handle, "wb") as out:
                shutil.copyfileobj(stream, out, 1 << 20)
            # This fails for static programs and object files, which have no such list.
            asked = subprocess.run(
                ["patchelf", "--print-rpath", path], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
            folders = [folder for folder in os.fsdecode(asked.stdout).strip().split(":") if folder]
            kept = [folder for folder in folders if folder.startswith(("$ORIGIN", "${ORIGIN}"))]
            if kept == folders:
                os.remove(path)
                continue
            change = ["--force-rpath", "--set-rpath", ":".join(kept)] if kept else ["--remove-rpath"]
            if subprocess.call(["patchelf", *change, path]):
                raise Failure(f"patchelf could not take the build's folders out of {name}")
            replaced[name] = path
    return replaced
