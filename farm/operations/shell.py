"""A shell in a cell's image, source and environment."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack

from farm.config.settings import Settings
from farm.errors import InputError
from farm.execution.journal import PrivateState, run_folder
from farm.execution.run import Options, open_run
from farm.model.plan import BUILD
from farm.planning.pinning import stored_lock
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
            plan = runs.plan(run)
            lock, private = stored_lock(plan, run_folder(run)), PrivateState.load(run)
            opened = cleanup.enter_context(open_run(own_id, settings, runs, Options(), lock, private))
            context, pools = opened.context(plan), opened.pools
            stage = next(each.build for each in plan.cells if each.id == cell)
            image = plan.images[stage.job.image]
            fitting = {name: pool for name, pool in pools.items() if pool.offer().builds(image.target)}
            pool = fitting.get(stage.pool or "") or next(iter(fitting.values()), None)
            if not pool:
                raise InputError(f"No pool has {image.platform} machines.", "Give a --config that has one.")
            cleanup.callback(pool.release, machine_name)
            machine = pool.acquire(machine_name, threading.Event())
            machine.sandbox.provide(image)
            limits = stage.job.limits
            cpus = min(limits.cpus or machine.cpus, machine.cpus)
            memory = min(limits.memory or machine.memory, machine.memory)
            order = Start(cell, BUILD, machine_name, cpus, memory, memory)
            attempt = context.attempt(f"farm-{own_id}-shell", stage.job, order, [], machine.sandbox)
        return machine.sandbox.shell(attempt, command)
