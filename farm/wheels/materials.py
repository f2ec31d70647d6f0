"""Moved to farm.wheels.provenance."""

from farm.wheels.provenance import copied_into as copied_into
