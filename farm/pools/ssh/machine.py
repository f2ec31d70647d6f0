"""From a link to a machine that runs jobs."""

import base64
import re
from contextlib import ExitStack, closing
from dataclasses import dataclass

from docker import DockerClient

from farm.config.pools.cloud import CloudPoolTable
from farm.config.pools.ssh import SshPoolConfig
from farm.errors import InfrastructureError, Refused
from farm.images.oci.engine import engine_errors
from farm.images.oci.push import Registry
from farm.pools.base import Machine, PoolContext
from farm.pools.ssh.access import RemoteAccess
from farm.pools.ssh.connection import BROKEN
from farm.pools.ssh.engine import engine_of
from farm.pools.ssh.link import Link
from farm.sandboxes.docker.linux import DockerSandbox
from farm.sandboxes.docker.windows import WindowsContainers
from farm.sandboxes.host.sandbox import HostSandbox, on_host
from farm.sandboxes.leftovers import Leftover, in_engine
from farm.sandboxes.patience import Patience

# It means the same to cmd and to PowerShell.
_WHICH_SYSTEM = "cmd /d /c echo %OS% %NUMBER_OF_PROCESSORS%"
_LINUX_FACTS = "sh -c 'echo farm-facts $(uname -sm) $(nproc) $(grep MemTotal /proc/meminfo)'"
_CIM = "Get-CimInstance Win32_ComputerSystem | Format-List NumberOfLogicalProcessors, TotalPhysicalMemory"
# Windows Server 2025 has no wmic, and some machines forbid PowerShell.
_WINDOWS_FACTS = (
    f"powershell -NoProfile -EncodedCommand {base64.b64encode(_CIM.encode('utf-16-le')).decode()}",
    "wmic computersystem get TotalPhysicalMemory",
)


@dataclass(frozen=True)
class Remote:
    link: Link
    config: SshPoolConfig | CloudPoolTable
    context: PoolContext
    description: str

    def open(self, name: str, patience: Patience) -> Machine:
        """It raises unless the machine is ready now. The caller closes the sandbox, then the link."""
        if self.config.sandbox == "host":
            return self._host(name, patience)
        with ExitStack() as on_failure:
            client = on_failure.enter_context(closing(engine_of(self.link)))
            containers = self._windows_containers if self._is_windows else self._linux_containers
            machine = containers(client, name, patience)
            on_failure.pop_all()
        return machine

    def leftovers(self) -> list[Leftover]:
        """They can be removed for as long as the link is open."""
        if self.config.sandbox == "host":
            return on_host(self._access())
        with closing(engine_of(self.link)) as client:
            return in_engine(client)

    @property
    def _is_windows(self) -> bool:
        return self.config.platform == "win_amd64"

    def _access(self) -> RemoteAccess:
        return RemoteAccess(self.link, self._is_windows, self.description)

    def _linux_containers(self, client: DockerClient, name: str, patience: Patience) -> Machine:
        context, registry = self.context, self.config.registry
        with engine_errors(f"describe {self.description}"):
            engine = client.api.info()
        if (found := f"{engine['OSType']}_{engine['Architecture']}") != self.config.platform:
            raise self._misplaced(f"{found}, not")
        containers = DockerSandbox(
            client,
            run=context.run,
            machine=name,
            mirror=context.settings.config.mirrors.conda,
            reach=lambda port: f"127.0.0.1:{self.link.reverse(port)}",
            patience=patience,
            registry=Registry.beside(context.settings, registry) if registry else None,
            description=self.description,
        )
        return Machine(containers, engine["NCPU"], engine["MemTotal"], self.description)

    def _windows_containers(self, client: DockerClient, name: str, patience: Patience) -> Machine:
        """A Windows engine builds its images itself, so it has no use for a registry."""
        containers = WindowsContainers(
            client, run=self.context.run, machine=name, patience=patience, description=self.description
        )
        return Machine(containers, containers.cpus, containers.memory, self.description)

    def _host(self, name: str, patience: Patience) -> Machine:
        if not (shape := cores_and_memory(self.link, self.config.platform)):
            raise self._misplaced("not")
        try:
            self.link.sftp().close()
        except (InfrastructureError, *BROKEN) as error:
            advice = "Check the line `Subsystem sftp` in its sshd_config."
            raise InfrastructureError(f"{self.description} does not answer SFTP.", advice) from error
        host = HostSandbox(self._access(), run=self.context.run, machine=name, patience=patience)
        return Machine(host, *shape, self.description)

    def _misplaced(self, verdict: str) -> Refused:
        return Refused(
            f"{self.context.describe('platform')}: {self.description} is {verdict} {self.config.platform}.",
            "Correct the platform, or move the machine to another pool.",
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
