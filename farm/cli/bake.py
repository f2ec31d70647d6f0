"""`farm images bake`."""

import signal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from farm import progress
from farm.cli import output
from farm.cli.arguments import DEFAULT_MATRIX, ConfigPath, MatrixPath, Only
from farm.cli.output import AsJson, print_json, say
from farm.errors import InputError, did_you_mean


def bake(
    name: Annotated[str, typer.Argument(metavar="POOL", help="An ec2 or gce pool of the config.")],
    matrix: MatrixPath = DEFAULT_MATRIX,
    only: Only = None,
    config: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Make a VM image with all that a pool needs for a matrix file, and record it in the lock."""
    from farm.config.lock import Lock
    from farm.config.settings import load_settings
    from farm.planning.planner import Planner
    from farm.pools import offers_of, open_pools
    from farm.pools.cloud import bake as baking
    from farm.pools.cloud.pool import CloudPool
    from farm.store.runs import new_run_id

    settings, lock = load_settings(config), Lock(matrix).load()
    with output.showing_progress(), TemporaryDirectory(prefix="wheelfarm-bake-") as state:
        pools = open_pools(settings, new_run_id(), Path(state), lock)
        clouds = {key: pool for key, pool in pools.items() if isinstance(pool, CloudPool)}
        if name not in clouds:
            advice = did_you_mean(name, clouds) or "Add one to config.toml."
            raise InputError(f"The config has no ec2 or gce pool {name!r}.", advice)
        planner = Planner(matrix, settings, offers_of(pools), lock, locking=True, running=False)
        plan = planner.plan(only or ()).plan
        needed = {stage.job.image for cell in plan.cells for stage in cell.stages if stage.pool == name}
        if not needed:
            raise InputError(f"No job of {matrix} goes to the pool {name!r}.", "See `farm plan`.")
        images = [image for identity, image in plan.images.items() if identity in needed]
        # So that the machine is released on the way out.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        before, baked = lock.machine_images.get(clouds[name].image_key), baking.bake(clouds[name], images)
        # Baking takes long enough for the lock to have changed.
        lock = Lock(matrix).load()
        lock.machine_images[baked.key] = baked
        lock.save()
        if before and before.baked:
            progress.note(f"It replaces {before.baked}. Delete that once no lock names it")
    if as_json:
        print_json({"image": baked.baked, "from": baked.id, "holds": baked.holds, "lock": str(lock.path)})
    else:
        say(f"{baked.baked} has {', '.join(image.name for image in images)}. {lock.path} now pins it.")
