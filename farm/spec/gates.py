"""The `[gates]` table."""

from farm.spec.fields import Table


class Gates(Table):
    """What a cell's wheels must be like for the cell to pass."""
