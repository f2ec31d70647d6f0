"""What all `[pools.NAME]` tables of `config.toml` have."""

from typing import Annotated

from pydantic import Field

from farm.model.fields import Table

Count = Annotated[int, Field(ge=1, le=100_000)]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class PoolTable(Table):
    slots: Count | None = None
    """How many jobs run at once on one machine."""
    hourly_price: Price = 0.0
    """What one machine costs for an hour, in any one currency."""
