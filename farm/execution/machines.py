"""Carries out the scheduler's orders for machines, and keeps their records."""

import threading
import time
from collections.abc import Iterable, Mapping

from farm.errors import FarmError, InputError, Refused, describe
from farm.execution.crash_points import Point, reached
from farm.model.records import MachineRecord
from farm.pools.base import Machine, Pool
from farm.retries import retrying
from farm.sandboxes.base import MachineLost
from farm.scheduling import events as e

_RELEASE_TRIES = 3


class Machines:
    """`acquire` and `release` block, and run in threads of their own. The rest is the loop's."""

    def __init__(self, run: str, pools: Mapping[str, Pool], records: Iterable[MachineRecord]) -> None:
        self.records = {record.name: record for record in records}
        self.ready: dict[str, Machine] = {}
        self._run, self._pools = run, pools
        self._count = len(self.records)
        self._stops: dict[str, threading.Event] = {}
        self._settled: dict[str, threading.Event] = {}

    def new_name(self) -> str:
        self._count += 1
        return f"farm-{self._run}-m{self._count}"

    def cost(self, now: float) -> float:
        return sum(record.cost(now) for record in self.records.values())

    def intend(self, order: e.Acquire) -> None:
        self._stops[order.machine], self._settled[order.machine] = threading.Event(), threading.Event()
        if not order.adopt:
            price = self._pools[order.pool].offer().hourly_price
            record = MachineRecord(
                name=order.machine, pool=order.pool, requested=time.time(), hourly_price=price
            )
            self.records[order.machine] = record

    def acquire(self, order: e.Acquire, journal_fault: OSError | None) -> e.Event:
        pool, name = self._pools[order.pool], order.machine
        try:
            if journal_fault and not order.adopt:
                # After a crash, nothing would know of the machine.
                reason = (
                    f"no machine is started while the journal cannot be written: {describe(journal_fault)}"
                )
                return e.MachineFailed(name, reason)
            get = pool.adopt if order.adopt else pool.acquire
            machine = self.ready[name] = get(name, self._stops[name])
            reached(Point.MACHINE_ACQUIRED)
        except (FarmError, OSError) as error:
            return e.MachineFailed(name, str(error), final=isinstance(error, Refused | InputError))
        finally:
            self._settled[name].set()
        return e.MachineReady(name, machine.cpus, machine.memory, machine.hourly_price, machine.description)

    def release(self, name: str, pool: str) -> e.Event:
        if name in self._stops:
            self._stops[name].set()
            # A launch that is under way could otherwise go through after the release.
            self._settled[name].wait()
        self.ready.pop(name, None)
        trying = retrying(
            (FarmError, OSError),
            when=lambda error: not isinstance(error, Refused | InputError | MachineLost),
            tries=_RELEASE_TRIES,
            pause=1,
        )
        try:
            trying(self._pools[pool].release, name)
        except (FarmError, OSError) as error:
            return e.MachineReleased(name, str(error))
        reached(Point.MACHINE_RELEASED)
        return e.MachineReleased(name)

    def note(self, event: e.MachineReady | e.MachineReleased, now: float) -> None:
        record = self.records[event.machine]
        update: dict[str, object] = {}
        if isinstance(event, e.MachineReady):
            update = {"description": event.description, "hourly_price": event.hourly_price}
            update["ready"] = record.ready or now
        elif not event.fault:
            update["released"] = now
        self.records[event.machine] = record.model_copy(update=update)
