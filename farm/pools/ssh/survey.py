"""What a machine is like that has no engine to ask."""

import base64
import re

from farm.errors import Refused
from farm.pools.ssh.link import Link

# It means the same to cmd and to PowerShell.
_WHICH_SYSTEM = "cmd /d /c echo %OS% %NUMBER_OF_PROCESSORS%"
_LINUX_FACTS = "sh -c 'echo farm-facts $(uname -sm) $(nproc) $(grep MemTotal /proc/meminfo)'"
_CIM = "Get-CimInstance Win32_ComputerSystem | Format-List NumberOfLogicalProcessors, TotalPhysicalMemory"
# Windows Server 2025 has no wmic, and some machines forbid PowerShell.
_WINDOWS_FACTS = (
    f"powershell -NoProfile -EncodedCommand {base64.b64encode(_CIM.encode('utf-16-le')).decode()}",
    "wmic computersystem get TotalPhysicalMemory",
)


def cores_and_memory(link: Link, platform: str) -> tuple[int, int] | None:
    """None if the machine is not of that platform."""
    return _windows_facts(link) if platform == "win_amd64" else _linux_facts(link, platform)


def _linux_facts(link: Link, platform: str) -> tuple[int, int] | None:
    pattern = rf"farm-facts Linux {platform.removeprefix('linux_')} (\d+) MemTotal: (\d+)"
    found = re.search(pattern.encode(), link.run(_LINUX_FACTS)[1])
    return (int(found[1]), int(found[2]) << 10) if found else None


def _windows_facts(link: Link) -> tuple[int, int] | None:
    if not (system := re.search(rb"Windows_NT (\d+)", link.run(_WHICH_SYSTEM)[1])):
        return None
    for command in _WINDOWS_FACTS:
        answer = link.run(command)[1].replace(b"\0", b"")
        if memory := re.search(rb"TotalPhysicalMemory\D+(\d+)", answer):
            # The variable counts only one group of processors, which has 64 at most.
            cores = re.search(rb"NumberOfLogicalProcessors\D+(\d+)", answer) or system
            return int(cores[1]), int(memory[1])
    raise Refused(
        f"{link.address} does not tell how much memory it has.",
        "Let the user query WMI over SSH, as an administrator may.",
    )
