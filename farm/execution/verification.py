"""The old name of `verify`."""

from farm.execution import verify

__all__ = ["verify"]
