"""Moved to farm.wheels.compare."""

from farm.wheels.compare import Circumstances as Circumstances
