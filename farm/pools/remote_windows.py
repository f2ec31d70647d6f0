"""From a link to a machine that has no Linux containers: the host sandbox, or Windows containers."""

import base64
import re
from collections.abc import Callable
from contextlib import ExitStack, closing

from farm.errors import InfrastructureError, Refused
from farm.pools.base import Machine, Surroundings
from farm.pools.remote.engine import engine_of
from farm.pools.remote.link import Link
from farm.pools.remote.streams import BROKEN
from farm.pools.remote_host import RemoteAccess
from farm.sandboxes.host import HostSandbox, on_host
from farm.sandboxes.leftovers import Leftover, in_engine
from farm.sandboxes.windows_containers import WindowsContainers

# It means the same to cmd and to PowerShell.
_WHICH_SYSTEM = "cmd /d /c echo %OS% %NUMBER_OF_PROCESSORS%"
_LINUX_FACTS = "sh -c 'echo farm-facts $(uname -sm) $(nproc) $(grep MemTotal /proc/meminfo)'"
_CIM = "Get-CimInstance Win32_ComputerSystem | Format-List NumberOfLogicalProcessors, TotalPhysicalMemory"
# Windows Server 2025 has no wmic, and some machines forbid PowerShell.
_WINDOWS_FACTS = (
    f"powershell -NoProfile -EncodedCommand {base64.b64encode(_CIM.encode('utf-16-le')).decode()}",
    "wmic computersystem get TotalPhysicalMemory",
)


def open_machine(
    link: Link,
    *,
    name: str,
    platform: str,
    sandbox: str,
    around: Surroundings,
    patience: float,
    is_gone: Callable[[], bool],
    description: str,
) -> Machine:
    """As `farm.pools.remote.machine.open_machine`. A Windows engine builds its images itself."""
    if sandbox != "host":
        with ExitStack() as on_failure:
            client = on_failure.enter_context(closing(engine_of(link)))
            containers = WindowsContainers(
                client,
                run=around.run,
                machine=name,
                progress=around.progress,
                patience=patience,
                is_gone=is_gone,
                description=description,
            )
            on_failure.pop_all()
        return Machine(containers, containers.cpus, containers.memory, description)
    windows = platform == "win_amd64"
    facts = _windows_facts(link) if windows else _linux_facts(link, platform)
    if not facts:
        raise Refused(
            f"{around.site.describe(f'pools.{around.name}.platform')}: {description} is not {platform}.",
            "Correct the platform, or move the machine to another pool.",
        )
    try:
        link.sftp().close()
    except (InfrastructureError, *BROKEN) as error:
        advice = "Check the line `Subsystem sftp` in its sshd_config."
        raise InfrastructureError(f"{description} does not answer SFTP.", advice) from error
    access = RemoteAccess(link, windows, description)
    host = HostSandbox(access, run=around.run, machine=name, patience=patience, is_gone=is_gone)
    return Machine(host, *facts, description)


def leftovers_on(link: Link, *, platform: str, sandbox: str) -> list[Leftover]:
    if sandbox == "host":
        return on_host(RemoteAccess(link, platform == "win_amd64", str(link.address)))
    with closing(engine_of(link)) as client:
        return in_engine(client)


def _linux_facts(link: Link, platform: str) -> tuple[int, int] | None:
    """The machine's cores and memory, if it is of that platform."""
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
