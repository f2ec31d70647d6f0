"""`finish SETTINGS`: check, repair and normalise the wheels that the build left."""

import json
import os
import zipfile
from contextlib import suppress
from typing import Any, Dict, List

from . import dlls, repair_linux, repair_windows
from .compile_flaws import check_compiles
from .loading import check_modules
from .normalise import normalise
from .places import WINDOWS, Failure, Places, say
from .unpacked import Unpacked
from .unread import are_unread
from .wheels.check import check_wheel, dist_info, oldest_abi3
from .wheels.facts import Facts


def main(places: Places, arguments: List[str]) -> int:
    settings = json.loads(arguments[0])
    wheels = sorted(
        os.path.join(folder, name)
        for folder, _, names in os.walk(places.out)
        for name in names
        if name.endswith(".whl")
    )
    if not wheels:
        raise Failure("no wheel: the build left none in $FARM_OUT")
    for wheel in wheels:
        check_wheel(wheel)
        _mention_emptiness(wheel)
    say("built " + " ".join(map(os.path.basename, wheels)))
    os.makedirs(places.wheels)
    facts = Facts()
    facts.test_files_unread = are_unread(places)
    facts.project_files = _project_files(places.read("job")["cwd"])
    native = [_finish(places, wheel, settings, facts) for wheel in wheels]
    claims = {oldest_abi3(os.path.basename(wheel)) for wheel in wheels}
    members = [name for wheel in wheels for name in _members(wheel)]
    check_compiles(places, members, any(native), claims.pop() if len(claims) == 1 else None, facts)
    facts.save(places.facts)
    return 0


def _mention_emptiness(wheel: str) -> None:
    """It is what a package of dependencies looks like, but also a build that did not find the code."""
    with zipfile.ZipFile(wheel) as archive:
        own = dist_info(archive) + "/"
        if all(name.startswith(own) or name.endswith("/") for name in archive.namelist()):
            say(f"note: {os.path.basename(wheel)} holds nothing but its metadata")


def _finish(places: Places, wheel: str, settings: Dict[str, Any], facts: Facts) -> bool:
    """Returns whether the wheel holds a binary."""
    replaced: Dict[str, str] = {}
    elf_files = [] if WINDOWS else _elf_files(wheel)
    unpacked = Unpacked(wheel, places.scratch) if elf_files else None
    if WINDOWS:
        built, wheel = _members(wheel), repair_windows.repair(wheel, places.scratch, settings)
        added = [name for name in _members(wheel) if name not in built and name.lower().endswith(".dll")]
        facts.bundled += [{"member": name, "package": None} for name in added]
    elif unpacked and settings["repair"]:
        if wheel.endswith("-any.whl"):
            raise Failure(
                f"{os.path.basename(wheel)} is tagged for any platform, but holds the Linux binary "
                f"{elf_files[0]}; give it a platform's tag, or set build.repair = false"
            )
        wheel, unpacked, replaced = repair_linux.repair(wheel, unpacked, places, settings, facts)
    target = os.path.join(places.wheels, os.path.basename(wheel))
    if os.path.exists(target):
        raise Failure(f"the build left two wheels named {os.path.basename(wheel)}")
    normalise(wheel, target, int(os.environ["SOURCE_DATE_EPOCH"]), replaced)
    if unpacked:
        check_modules(target, unpacked, settings, facts)
    return bool(dlls.binaries(target) if WINDOWS else unpacked)


def _members(wheel: str) -> List[str]:
    with zipfile.ZipFile(wheel) as archive:
        return archive.namelist()


def _elf_files(wheel: str) -> List[str]:
    with zipfile.ZipFile(wheel) as archive:
        return [name for name in archive.namelist() if archive.open(name).read(4) == b"\x7fELF"]


def _project_files(folder: str) -> Dict[str, str]:
    """As the build left them, since it may rename the project on purpose."""
    found = {}
    for name in ("pyproject.toml", "PKG-INFO", "setup.cfg"):
        with suppress(OSError), open(
            os.path.join(folder, name), encoding="utf-8-sig", errors="replace"
        ) as file:
            found[name] = file.read(1 << 18)
    return found
