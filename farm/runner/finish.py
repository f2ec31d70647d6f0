"""`finish SETTINGS`: check, repair and normalise the wheels that the build left."""

import json
import os
import zipfile
from typing import Any, Dict, List

from . import repair_linux, repair_windows
from .normalise import normalise
from .places import WINDOWS, Failure, Places, say
from .wheel_check import check_wheel, dist_info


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
    for wheel in wheels:
        _finish(places, wheel, settings)
    return 0


def _mention_emptiness(wheel: str) -> None:
    """It is what a package of dependencies looks like, but also a build that did not find the code."""
    with zipfile.ZipFile(wheel) as archive:
        own = dist_info(archive) + "/"
        if all(name.startswith(own) or name.endswith("/") for name in archive.namelist()):
            say(f"note: {os.path.basename(wheel)} holds nothing but its metadata")


def _finish(places: Places, wheel: str, settings: Dict[str, Any]) -> None:
    replaced = {}
    if WINDOWS:
        wheel = repair_windows.repair(wheel, places.scratch, settings)
    elif settings["repair"] and repair_linux.binaries(wheel):
        if wheel.endswith("-any.whl"):
            raise Failure(
                f"{os.path.basename(wheel)} is tagged for any platform, but holds the Linux binary "
                f"{repair_linux.binaries(wheel)[0]}; give it a platform's tag, or set build.repair = false"
            )
        wheel = repair_linux.repair(wheel, places.scratch, settings)
        replaced = repair_linux.without_build_paths(wheel, places.scratch)
    target = os.path.join(places.wheels, os.path.basename(wheel))
    if os.path.exists(target):
        raise Failure(f"the build left two wheels named {os.path.basename(wheel)}")
    normalise(wheel, target, int(os.environ["SOURCE_DATE_EPOCH"]), replaced)
