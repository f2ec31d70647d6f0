"""`[pools.NAME]` with `kind = "local"`."""

from typing import Literal

from farm.config.pools.base import Count, MachineName, PoolTable
from farm.model.fields import Size
from farm.platforms import MACHINES, here
from farm.platforms.base import MachineKind


class LocalPoolConfig(PoolTable):
    """The machine on which `farm` runs."""

    kind: Literal["local"]
    sandbox: Literal["auto", "docker", "bubblewrap", "host"] = "auto"
    """`auto` is Docker where an engine answers, and otherwise bubblewrap, or on Windows `host`."""
    platform: MachineName | None = None
    """By default this machine's. Set it where Docker runs the containers of another system."""
    cpus: Count | None = None
    """The cores that builds may use. By default all."""
    memory: Size | None = None
    """The memory that builds may use. By default all."""
    gpu: bool | None = None
    """Whether tests can have a GPU here. By default the NVIDIA driver is looked for."""

    @property
    def machine(self) -> MachineKind:
        return MACHINES[self.platform] if self.platform else here.machine_kind()
