"""Make a Windows wheel work on a machine that has only Python."""

import os
import shutil
import subprocess
import sys
from typing import Dict

from ..places import Failure, Places
from ..protocol import Finishing
from ..wheels.check import members
from ..wheels.facts import Facts
from ..wheels.normalise import deliver
from . import dlls

# The driver's libraries belong to the user's machine, and must never be copied.
_DRIVER = ["nvcuda.dll", "nvml.dll"]


def finish(places: Places, wheel: str, settings: Finishing, facts: Facts) -> bool:
    """Returns whether the wheel holds a binary."""
    built, wheel = members(wheel), _repair(wheel, places.scratch, settings)
    added = [name for name in members(wheel) if name not in built and name.lower().endswith(".dll")]
    facts.bundled += [{"member": name, "package": None} for name in added]
    return bool(dlls.binaries(deliver(places, wheel)))


def _repair(wheel: str, scratch: str, settings: Finishing) -> str:
    """The wheel with the DLLs that it needs. Whether or not repair is on, none may be missing in the end."""
    binaries, declared = dlls.binaries(wheel), [*_DRIVER, *settings.system_libraries]
    if binaries and settings.repair and not wheel.endswith("-any.whl"):
        # The folder's name is fixed, because delvewheel writes its arguments into the wheel.
        folder = scratch + "/repaired"
        matched = {dll for names in binaries.values() for dll in names if dlls.is_declared(dll, declared)}
        left_out = sorted(matched | {name.lower() for name in declared})
        # Every release knows these spellings, but only newer ones know globs.
        options = ["--wheel-dir", folder, "--ignore-in-wheel", "--no-dll", ";".join(left_out)]
        if subprocess.call([shutil.which("delvewheel") or "delvewheel", "repair", *options, wheel]):
            path = os.environ["PATH"].split(";")
            foreign = dlls.foreign(wheel, sys.version_info[:2], declared)
            on_path = {dll for dll in foreign for place in path if os.path.exists(os.path.join(place, dll))}
            _refuse({dll: binary for dll, binary in foreign.items() if dll not in on_path})
            raise Failure(
                f"delvewheel could not repair {os.path.basename(wheel)}; "
                "if users have a DLL that it misses, name that in build.system_libraries"
            )
        repaired = os.path.join(folder, os.path.basename(wheel))
        wheel = repaired if os.path.exists(repaired) else wheel
    _refuse(dlls.foreign(wheel, sys.version_info[:2], declared))
    return wheel


def _refuse(missing: Dict[str, str]) -> None:
    if missing:
        needs = ", ".join(f"{binary} needs {dll}" for dll, binary in sorted(missing.items()))
        raise Failure(
            f"{needs}, which is neither in the wheel nor in Windows; put it on PATH for repair to copy, "
            "or if users have it, name it in build.system_libraries"
        )
