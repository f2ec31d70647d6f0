"""One machine, from the first launch call until it has said its host key."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from farm import progress
from farm.config.pools.cloud import CloudPoolTable
from farm.errors import FarmError, InfrastructureError
from farm.pools.cloud.api import (
    Busy,
    Choice,
    Cloud,
    Handle,
    NoCapacity,
    Order,
    Stopped,
    Throttled,
    Unanswered,
    persist,
)
from farm.pools.cloud.boot import announced_key, excerpt
from farm.pools.cloud.ledger import Entry, Ledger

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0


def choices(config: CloudPoolTable, cloud: Cloud) -> Iterator[Choice]:
    markets = [True, False] if config.spot and config.on_demand_fallback else [config.spot]
    machine_types: list[str] = config.machine_types
    for spot in markets:
        for machine_type in machine_types:
            for zone in cloud.zones:
                yield Choice(machine_type, zone, spot)


class Launch:
    def __init__(self, config: CloudPoolTable, cloud: Cloud, ledger: Ledger, stop: threading.Event) -> None:
        self._said_busy = False
        self._config, self._cloud, self._ledger, self._stop = config, cloud, ledger, stop
        self._unanswered: float | None = None

    def first_available(self, order: Order) -> Entry:
        refusals = []
        for choice in dict.fromkeys(choices(self._config, self._cloud)):
            try:
                return self._try(replace(order, choice=choice))
            except NoCapacity as refusal:
                self._ledger.write(order.name, Entry(choice=choice, asked=self._unanswered))
                refusals.append(f"\n  {choice}: {refusal}")
        fallback = self._config.spot and not self._config.on_demand_fallback
        advice = f"Add zones or machine_types{', set on_demand_fallback,' if fallback else ''} or try later."
        raise InfrastructureError(f"No machine is to be had. {advice}{''.join(refusals)}")

    def _try(self, order: Order) -> Entry:
        def call() -> Entry:
            nonlocal order
            try:
                return self._await_boot(order.name, order.choice, self._launch(order))
            except Throttled as error:
                order = replace(order, repeat=order.repeat + 1)
                raise Busy(error.message, error.next_step) from error

        return persist(call, self._stop)

    def _launch(self, order: Order) -> Handle:
        def call() -> Handle:
            if self._stop.is_set():
                raise Stopped
            # If the controller dies during the call, this tells the next one to keep looking.
            self._ledger.write(order.name, Entry(choice=order.choice, asked=time.time()))
            try:
                return self._cloud.launch(order)
            except FarmError as error:
                if isinstance(error, Busy) and not self._said_busy:
                    self._said_busy = True
                    progress.note(f"{order.name}: {error.message} Trying again")
                if isinstance(error, Unanswered):
                    self._unanswered = time.time()
                self._ledger.write(order.name, Entry(choice=order.choice, asked=self._unanswered))
                raise

        handle = persist(call, self._stop)
        self._ledger.write(order.name, Entry(choice=order.choice, handle=handle, asked=time.time()))
        progress.note(f"Starting {order.name}: {order.choice}")
        return handle

    def _await_boot(self, name: str, choice: Choice, handle: Handle) -> Entry:
        limit = self._config.boot_timeout or (30 if self._config.is_windows else 15) * 60
        deadline, pause, console, seen = time.monotonic() + limit, _FIRST_PAUSE, "", False
        while time.monotonic() < deadline:
            vm = persist(lambda: self._cloud.look(handle), self._stop)
            if vm and vm.state == "ended":
                with suppress(FarmError):
                    console = self._cloud.console(handle) or console
                raise InfrastructureError(f"{name} ended while it started ({vm.reason}).{excerpt(console)}")
            if seen and not vm:
                raise InfrastructureError(f"{name} was deleted while it started.{excerpt(console)}")
            if vm and vm.state == "running":
                seen = True
                console = persist(lambda: self._cloud.console(handle), self._stop) or console
                if vm.address and (host_key := announced_key(name, console)):
                    entry = Entry(choice=choice, handle=handle, address=vm.address, host_key=host_key)
                    self._ledger.write(name, entry)
                    return entry
            if self._stop.wait(pause):
                raise Stopped
            pause = min(pause * 1.2, _LONGEST_PAUSE)
        advice = "Check the pool's image, or raise boot_timeout."
        raise InfrastructureError(
            f"{name} ({choice}) did not come up in {limit:.0f} s. {advice}{excerpt(console)}"
        )
