"""Which pool a job goes to."""

from collections.abc import Mapping

from farm.config.matrix.tables import Stage
from farm.errors import InputError, did_you_mean
from farm.pools.base import Offer


class NoPool(InputError):
    def __init__(self, setting: str, message: str, next_step: str) -> None:
        super().__init__(message, next_step)
        self.setting = setting


def choose_pool(stage: Stage, platform: str, gpu: bool, offers: Mapping[str, Offer]) -> str | None:
    """The first pool that fits. None if the job needs a GPU, and there is none for its platform."""
    if stage.pool and stage.pool not in offers:
        raise NoPool("pool", f"The config has no pool {stage.pool!r}.", did_you_mean(stage.pool, offers))
    named = {stage.pool: offers[stage.pool]} if stage.pool else offers
    fitting = {name: offer for name, offer in named.items() if offer.platform == platform}
    if gpu:
        fitting = {name: offer for name, offer in fitting.items() if offer.gpu}
        if not fitting:
            return None
    if not fitting:
        which = f"The pool {stage.pool!r} has no" if stage.pool else "No pool has"
        advice = "Add a pool for it to config.toml, or leave those cells out with --only."
        raise NoPool("pool" if stage.pool else "platform", f"{which} {platform} machines.", advice)
    for setting, unit, scale in (("cpus", "cores", 1), ("memory", "GiB", 1 << 30)):
        asked = getattr(stage, setting) or 0
        most = max(getattr(offer, setting) or asked for offer in fitting.values())
        if most < asked:
            message = f"The largest machine that would do has {most / scale:.3g} {unit}."
            raise NoPool(setting, message, "Ask for less, or add a pool with larger machines.")
        fitting = {
            name: offer for name, offer in fitting.items() if (getattr(offer, setting) or asked) >= asked
        }
    # Machines with a GPU cost more, so other jobs get them only when nothing else fits.
    return min(fitting, key=lambda name: fitting[name].gpu and fitting[name].hourly_price > 0 and not gpu)
