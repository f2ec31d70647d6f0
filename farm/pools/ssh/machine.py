"""From a link to a machine that runs jobs."""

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
            loads_images = self.config.machine.system.loads_images
            machine = (self._containers if loads_images else self._windows_containers)(client, name, patience)
            on_failure.pop_all()
        return machine

    def leftovers(self) -> list[Leftover]:
        """They can be removed for as long as the link is open."""
        if self.config.sandbox == "host":
            return on_host(self._access())
        with closing(engine_of(self.link)) as client:
            return in_engine(client)

    def _access(self) -> RemoteAccess:
        return RemoteAccess(self.link, self.config.machine.system, self.description)

    def _containers(self, client: DockerClient, name: str, patience: Patience) -> Machine:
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
        link, (_, system, processor) = self.link, self.config.machine
        shape = system.cores_and_memory(lambda command: link.run(command)[1], processor, str(link.address))
        if not shape:
            raise self._misplaced("not")
        try:
            link.sftp().close()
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
