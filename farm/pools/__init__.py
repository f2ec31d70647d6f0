"""A pool yields machines. Each kind's module is imported only when a config uses it."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from farm.pools.base import Offer, Pool, Surroundings
from farm.progress import Progress
from farm.spec.config import Site
from farm.spec.lock import Lock


def open_pools(
    site: Site, run: str, state: Path, progress: Progress, lock: Lock | None = None
) -> dict[str, Pool]:
    """Starts nothing and asks no server."""
    return {
        name: import_module(f"farm.pools.{table.kind}").open_pool(
            table, Surroundings(name, site, run, state / name, progress, lock)
        )
        for name, table in site.pools.items()
    }


def offers_of(pools: Mapping[str, Pool]) -> dict[str, Offer]:
    return {name: pool.offer() for name, pool in pools.items()}
