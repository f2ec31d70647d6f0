"""The machine that the farm itself runs on."""

import os
import platform
import shutil
import sys
from contextlib import suppress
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


def cpus() -> int:
    """This and `memory` keep within the limits of the container that the farm may be in."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        count = min(count, max(1, round(int(quota) / int(period))))
    return count


def memory() -> int:
    if not hasattr(os, "sysconf"):
        # Its import would slow `farm plan` where there is no need.
        import psutil

        return psutil.virtual_memory().total
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            total = min(total, int(Path(limit).read_text()))
    return total
