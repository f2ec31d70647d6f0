"""What all `[pools.NAME]` tables of `config.toml` have."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from farm.model.fields import Table
from farm.platforms import MACHINES, USUAL_TARGET
from farm.platforms.base import MachineKind

if TYPE_CHECKING:
    MachineName = str
else:
    MachineName = Literal[*MACHINES]
Count = Annotated[int, Field(ge=1, le=100_000)]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class PoolTable(Table):
    slots: Count | None = None
    """How many jobs run at once on one machine."""
    hourly_price: Price = 0.0
    """What one machine costs for an hour, in any one currency."""


class RemotePoolTable(PoolTable):
    platform: MachineName = USUAL_TARGET.machine.name

    @property
    def machine(self) -> MachineKind:
        return MACHINES[self.platform]
