"""A pool yields machines. Each kind's module is imported only when a config uses it."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from farm.config.lock import Lock
from farm.config.settings import Settings
from farm.pools.base import Offer, Pool, PoolContext

_MODULES = {
    "local": "local",
    "ssh": "ssh.pool",
    "ec2": "cloud.ec2",
    "gce": "cloud.gce",
    "kubernetes": "kubernetes",
}


def open_pools(settings: Settings, run: str, state: Path, lock: Lock | None = None) -> dict[str, Pool]:
    """Starts nothing and asks no server."""
    return {
        name: import_module(f"farm.pools.{_MODULES[table.kind]}").open_pool(
            table, PoolContext(name, settings, run, state / name, lock)
        )
        for name, table in settings.pools.items()
    }


def offers_of(pools: Mapping[str, Pool]) -> dict[str, Offer]:
    return {name: pool.offer() for name, pool in pools.items()}
