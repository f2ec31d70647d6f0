"""A shell in a cell's image, source and environment."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing

from farm.config.settings import Settings
from farm.errors import InputError
from farm.execution.local_state import controlling, run_folder
from farm.execution.resume import stored_context
from farm.execution.session import Options
from farm.files import remove_tree
from farm.model.plan import BUILD
from farm.planning.pinning import stored_lock
from farm.pools import open_pools
from farm.scheduling.events import Start
from farm.store.runs import Runs, new_run_id


def open_shell(
    run: str,
    cell: str,
    command: Sequence[str],
    settings: Settings,
    runs: Runs,
    showing: Callable[[], AbstractContextManager[None]],
) -> int:
    """Progress is shown only until the shell takes over the terminal."""
    own_id = new_run_id()
    machine_name = f"farm-{own_id}-m1"
    with ExitStack() as cleanup:
        with showing():
            context = stored_context(run, settings, runs, Options())
            cleanup.enter_context(closing(context.cache))
            stage = next(plan.build for plan in context.plan.cells if plan.id == cell)
            image = context.plan.images[stage.job.image]
            lock = stored_lock(context.plan, context.folder)
            pools = open_pools(settings, own_id, run_folder(own_id) / "pools", lock)
            fitting = {name: pool for name, pool in pools.items() if pool.offer().platform == image.platform}
            pool = fitting.get(stage.pool or "") or next(iter(fitting.values()), None)
            if not pool:
                raise InputError(f"No pool has {image.platform} machines.", "Give a --config that has one.")
            cleanup.callback(remove_tree, run_folder(own_id))
            cleanup.enter_context(controlling(own_id))
            cleanup.callback(pool.release, machine_name)
            machine = pool.acquire(machine_name, threading.Event())
            machine.sandbox.provide(image)
            limits = stage.job.limits
            cpus = min(limits.cpus or machine.cpus, machine.cpus)
            memory = min(limits.memory or machine.memory, machine.memory)
            order = Start(cell, BUILD, machine_name, cpus, memory, memory)
            attempt = context.attempt(f"farm-{own_id}-shell", stage.job, order, [], machine.sandbox)
        return machine.sandbox.shell(attempt, command)
