"""Make a Linux wheel work away from the image in which it was built."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from contextlib import suppress
from typing import Dict, List, Optional, Tuple

from ..core.log import note
from ..places import Failure, Places
from ..protocol import OWNERS, Finishing
from ..wheels.facts import Facts, some
from ..wheels.normalise import deliver
from .binaries import DRIVER, Unpacked, check_modules, read_elf, users_have
from .manylinux import NEWEST, SYSTEM_LIBRARIES, is_too_new, numbers

_OF_NO_USER = r"/tmp|/opt/toolchain|/opt/python|(/usr)?/lib(64)?(/\w+-linux-gnu)?/?$"


def finish(places: Places, wheel: str, settings: Finishing, facts: Facts) -> bool:
    """Returns whether the wheel holds a binary."""
    with zipfile.ZipFile(wheel) as archive:
        binaries = [name for name in archive.namelist() if archive.open(name).read(4) == b"\x7fELF"]
    if not binaries:
        deliver(places, wheel)
        return False
    unpacked, replaced = Unpacked(wheel, places.scratch), None
    if settings.repair:
        if wheel.endswith("-any.whl"):
            raise Failure(
                f"{os.path.basename(wheel)} is tagged for any platform, but holds the Linux binary "
                f"{binaries[0]}; give it a platform's tag, or set build.repair = false"
            )
        wheel, unpacked, replaced = _repair(wheel, unpacked, places, settings, facts)
    check_modules(deliver(places, wheel, replaced), unpacked, settings, facts)
    return True


def _repair(
    wheel: str, built: Unpacked, places: Places, settings: Finishing, facts: Facts
) -> Tuple[str, Unpacked, Dict[str, str]]:
    """The wheel with the libraries that it needs and a manylinux tag, and the members that must change."""
    name, final = os.path.basename(wheel), built
    outside = built.outside_libraries(settings.library_folders, settings.system_libraries)
    if shutil.which("auditwheel"):
        repaired = _run_auditwheel(wheel, places.scratch, settings)
        if not repaired:
            raise Failure(f"auditwheel could not repair {name}; " + _why_not(built, outside, settings))
        wheel, final = repaired, Unpacked(repaired, places.scratch)
    else:
        note(places, f"{name} is not repaired, because the image has no auditwheel")
    for member in sorted(set(final.binaries) - set(built.binaries)):
        if ".libs/" in member:
            facts.bundled.append({"member": member, "package": _package_of(member, outside)})
    used = {os.path.dirname(path) for path in outside.values()}
    return wheel, final, _with_portable_run_paths(built, final, places.root, used, facts)


def _run_auditwheel(wheel: str, scratch: str, settings: Finishing) -> Optional[str]:
    folder = tempfile.mkdtemp(dir=scratch)
    argv = ["auditwheel", "repair", "--wheel-dir", folder, wheel]
    argv += ["--plat", settings.platform] if settings.platform else []
    argv += [part for library in [*DRIVER, *settings.system_libraries] for part in ("--exclude", library)]
    env = dict(os.environ)
    env.setdefault("AUDITWHEEL_LD_LIBRARY_PATH", ":".join(settings.library_folders))
    if subprocess.call(argv, env=env) or len(os.listdir(folder)) != 1:
        return None
    return os.path.join(folder, os.listdir(folder)[0])


def _why_not(built: Unpacked, outside: Dict[str, str], settings: Finishing) -> str:
    """auditwheel says only that a library cannot be located, or that some symbol is too new."""
    for name, library in built.out_of_reach():
        if not users_have(library, settings.system_libraries):
            return f"{name} needs {library}, which is in the wheel; give it a run path to that from $ORIGIN"
    level = re.match(r"manylinux_2_(\d+)", settings.platform or os.environ.get("AUDITWHEEL_PLAT", ""))
    binaries = dict(built.binaries, **{name: read_elf(path) for name, path in outside.items()})
    too_new = {}
    for name, binary in binaries.items():
        needs = binary.needed_versions() if binary and level else ()
        asked = {version for library, version in needs if SYSTEM_LIBRARIES.fullmatch(library)}
        too_new[name] = [version for version in asked if level and is_too_new(version, int(level.group(1)))]
    culprits = sorted(name for name in too_new if too_new[name])
    if not level or not culprits:
        return "if users have a library that it misses, name that in build.system_libraries"
    versions = [version for name in culprits for version in too_new[name]]
    enough = next((minor for minor in (*NEWEST, 41) if not any(is_too_new(v, minor) for v in versions)), None)
    remedies = [f'set build.manylinux = "2_{enough}", which leaves out older systems'] if enough else []
    if set(culprits) <= set(outside):
        remedies.append(f"if users have it, set build.system_libraries = {json.dumps(culprits)}")
    remedies.append("compile it from source in build.before")
    needs_of = ", ".join(f"{name} needs {_newest(too_new[name])}" for name in culprits)
    return f"{needs_of}, which {level.group(0)} does not have. Either " + "; or ".join(remedies)


def _newest(versions: List[str]) -> str:
    by_family = {version.partition("_")[0]: version for version in sorted(versions, key=numbers)}
    return " and ".join(sorted(by_family.values(), reverse=True))


def _package_of(member: str, outside: Dict[str, str]) -> Optional[str]:
    original = re.sub(r"-[0-9a-f]{8}(?=\.)", "", os.path.basename(member), count=1)
    for path in (path for path in outside.values() if os.path.basename(path) == original):
        prefix = os.path.dirname(path)
        while prefix != "/":
            with suppress(OSError), open(os.path.join(prefix, OWNERS), encoding="utf-8") as owners:
                package: Optional[str] = json.load(owners).get(os.path.relpath(path, prefix))
                return package
            prefix = os.path.dirname(prefix)
    return None


def _with_portable_run_paths(
    built: Unpacked, final: Unpacked, root: str, copied_from: "set[str]", facts: Facts
) -> Dict[str, str]:
    """Take out the absolute folders, and put back the relative ones that auditwheel takes out."""
    replaced = {}
    for name, binary in sorted(final.binaries.items()) if shutil.which("patchelf") else ():
        present = binary.run_path()
        asked = built.binaries[name].run_path() if name in built.binaries else []
        folders = list(dict.fromkeys(present + asked))
        kept = [folder for folder in folders if folder.startswith(("$ORIGIN", "${ORIGIN}"))]
        missed = [
            folder
            for folder in set(asked) - set(kept)
            if not re.match(f"({re.escape(root)}|{_OF_NO_USER})(/|$)", folder)
            and os.path.realpath(folder) not in copied_from
        ]
        if missed:
            facts.warn(
                "run-path",
                f"repair dropped {some(missed)} from the run path of {name}, so it no longer looks for "
                "libraries there; give a path from $ORIGIN, or set build.repair = false",
            )
        if kept != present:
            # A copy takes its place, since the file itself is mapped.
            path = final.paths[name]
            change = ["--force-rpath", "--set-rpath", ":".join(kept)] if kept else ["--remove-rpath"]
            if subprocess.call(["patchelf", *change, "--output", path + ".patched", path]):
                raise Failure(f"patchelf could not change the run path of {name}")
            os.replace(path + ".patched", path)
            replaced[name] = path
    return replaced
