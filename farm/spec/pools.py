"""What all `[pools.NAME]` tables of `config.toml` have, and the local pool's."""

from typing import Annotated, Literal

from pydantic import Field

from farm.spec.axes import Platform
from farm.spec.fields import Size, Table

Count = Annotated[int, Field(ge=1, le=100_000)]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class PoolTable(Table):
    slots: Count | None = None
    """How many jobs run at once on one machine."""
    hourly_price: Price = 0.0
    """What one machine costs for an hour, in any one currency."""


class LocalPoolConfig(PoolTable):
    """The machine on which `farm` runs."""

    kind: Literal["local"]
    sandbox: Literal["auto", "docker", "bubblewrap", "host"] = "auto"
    """`auto` is Docker where an engine answers, and otherwise bubblewrap, or on Windows `host`."""
    platform: Platform | None = None
    """By default this machine's. Set it where Docker runs the containers of another system."""
    cpus: Count | None = None
    """The cores that builds may use. By default all."""
    memory: Size | None = None
    """The memory that builds may use. By default all."""
    gpu: bool | None = None
    """Whether tests can have a GPU here. By default the NVIDIA driver is looked for."""
