"""A pool yields machines. Each kind's module is imported only when a config uses it."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from farm.config.lock import Lock
from farm.config.settings import Site
from farm.pools.base import Offer, Pool, Surroundings
from farm.progress import Progress

_MODULES = {
    "local": "local",
    "ssh": "ssh.pool",
    "ec2": "cloud.ec2",
    "gce": "cloud.gce",
    "kubernetes": "kubernetes",
}


def open_pools(
    site: Site, run: str, state: Path, progress: Progress, lock: Lock | None = None
) -> dict[str, Pool]:
    """Starts nothing and asks no server."""
    return {
        name: import_module(f"farm.pools.{_MODULES[table.kind]}").open_pool(
            table, Surroundings(name, site, run, state / name, progress, lock)
        )
        for name, table in site.pools.items()
    }


def offers_of(pools: Mapping[str, Pool]) -> dict[str, Offer]:
    return {name: pool.offer() for name, pool in pools.items()}
