"""The machine that the farm itself runs on."""

import platform
import shutil
import sys
from pathlib import Path

from farm.platforms import linux, windows
from farm.platforms.base import AARCH64, X86_64, MachineKind, System, Target

SYSTEM: System = windows.SYSTEM if sys.platform == "win32" else linux.SYSTEM
"""The farm does not build for macOS, whose files and processes are like those of Linux."""
NAME = f"{sys.platform}_{platform.machine()}"
SANDBOX = {"linux": "bubblewrap", "darwin": None}.get(sys.platform, "host")
"""What runs jobs here when there is no Docker engine."""


def default_target() -> Target:
    """Linux on this processor."""
    processor = AARCH64 if platform.machine().lower() in ("aarch64", "arm64") else X86_64
    return next(each for each in linux.TARGETS if each.processor == processor)


def machine_kind() -> MachineKind:
    """On macOS, it is that of a Docker engine's virtual machine."""
    return (windows.TARGETS[0] if sys.platform == "win32" else default_target()).machine


def has_gpu() -> bool:
    return (
        bool(shutil.which("nvidia-smi"))
        if sys.platform == "win32"
        else any(Path("/dev").glob("nvidia[0-9]*"))
    )
