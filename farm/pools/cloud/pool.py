"""Machines that are rented for a run, whichever the cloud."""

import math
import re
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from farm import progress
from farm.config.pools.cloud import CloudPoolTable
from farm.errors import FarmError, InfrastructureError, Refused, ignoring
from farm.files import write_atomically
from farm.model.image import MachineImage
from farm.pools.base import Machine, Offer, Pool, PoolContext
from farm.pools.cloud.api import (
    Busy,
    Choice,
    Cloud,
    Handle,
    NoCapacity,
    Order,
    Throttled,
    Unanswered,
    Unwanted,
    persist,
    poll,
)
from farm.sandboxes import labels
from farm.sandboxes.leftovers import Leftover, marked
from farm.sandboxes.output import Patience
from farm.text import printable, shortened

if TYPE_CHECKING:
    from farm.pools.ssh.link import Link

_USER = "wheelfarm"
UNSEEN = 120.0
"""For how many seconds after a launch a cloud may still deny that it has the machine."""
FIRST_LOGIN = 120.0
_CUT = 300.0
"""For how long a machine is waited for that does not answer, though the cloud says that it runs."""
_ASKING = 20.0
"""The patience of a command that a person waits for."""
_BETWEEN_LOOKS = 2.0
_SHOWN_LINES = 40


class CloudPool(Pool):
    def __init__(self, config: CloudPoolTable, cloud: Cloud, context: PoolContext) -> None:
        self.config, self.cloud, self.context = config, cloud, context
        self.ledger = Ledger(context.state)
        self.image_key = cloud.kind, cloud.place, config.image, config.gpu
        self._opened: dict[str, ExitStack] = {}

    def offer(self) -> Offer:
        config = self.config
        shape = config.max_machines, config.slots or 1, config.cpus, config.memory
        return Offer(config.platform, *shape, config.gpu, config.hourly_price)

    def check(self) -> str:
        image = persist(self.cloud.resolve_image, patience=_ASKING)
        persist(self.cloud.check, self._order("farm-doctor", image), patience=_ASKING)
        return f"{self.cloud.kind.upper()} in {self.cloud.place} has {image}"

    def pin(self) -> None:
        if not (lock := self.context.lock):
            return
        if self.cloud.image_moves and self.image_key not in lock.machine_images:
            lock.allow_change(f"the VM image {self.config.image}")
            lock.machine_images[self.image_key] = self.base_image()

    def base_image(self) -> MachineImage:
        """As the lock has it, or else as it is now."""
        kind, place, name, gpu = self.image_key
        if self.context.lock and (pinned := self.context.lock.machine_images.get(self.image_key)):
            return pinned
        id = persist(self.cloud.resolve_image, patience=_ASKING)
        return MachineImage(kind=kind, place=place, name=name, gpu=gpu, id=id)

    def leftovers(self) -> list[Leftover]:
        return [
            leftover
            for vm in persist(self.cloud.tagged, patience=_ASKING)
            for leftover in marked(
                "instance",
                vm.tags.get(labels.MACHINE, vm.handle.id),
                vm.tags,
                partial(persist, self.cloud.delete, vm.handle),
            )
        ]

    def acquire(self, name: str, stop: threading.Event) -> Machine:
        self.boot(name, stop)
        return self.adopt(name, stop)

    def boot(self, name: str, stop: threading.Event) -> None:
        """Launch a machine, and wait until it has said its host key."""
        Launch(self.config, self.cloud, self.ledger, stop).first_available(self._order(name, self._image()))

    def adopt(self, name: str, stop: threading.Event) -> Machine:
        from farm.pools.ssh.machine import Remote

        config, (record, handle) = self.config, self.booted(name)
        link, is_gone = self.log_in(name, stop), _Watch(self, name, handle)
        remote = Remote(link, config, self.context, f"{record.choice} ({record.address})")
        machine = remote.open(name, Patience(_CUT, is_gone))

        def hang_up() -> None:
            # The disk is about to go, so nothing on it is worth waiting for.
            is_gone.gone = True
            link.close()
            with ignoring(FarmError):
                machine.sandbox.close()

        self._opened[name].callback(hang_up)
        on_demand = config.on_demand_price if config.spot and not record.choice.spot else None
        return replace(machine, hourly_price=on_demand or config.hourly_price)

    def booted(self, name: str) -> tuple["LaunchRecord", Handle]:
        record = self.ledger.read(name)
        if not (record and record.handle and record.host_key):
            raise InfrastructureError(f"{name} is not known here to have come up, so there is no key to it.")
        return record, record.handle

    def log_in(self, name: str, stop: threading.Event) -> "Link":
        """`release` closes the link."""
        from farm.pools.ssh.address import Address
        from farm.pools.ssh.link import Link

        record, handle = self.booted(name)
        link = Link(Address(str(record.address), 22, _USER, self.ledger.key_file, [str(record.host_key)]))
        self._opened.setdefault(name, ExitStack()).callback(link.close)
        faults = []

        def is_in() -> bool:
            # Otherwise its address might by now be somebody else's.
            vm = persist(self.cloud.look, handle, stop=stop)
            if not vm or vm.state != "running":
                raise InfrastructureError(f"{name} is gone ({vm.reason if vm else 'deleted'}).")
            try:
                link.run("exit")
                return True
            except Refused as error:
                advice = "Check that the image leaves SSH keys alone after boot, and what lies in between."
                raise Refused(f"{name}: {error.message}", advice) from error
            except InfrastructureError as error:
                faults.append(error)
                return False

        if poll(is_in, FIRST_LOGIN, _BETWEEN_LOOKS, stop):
            return link
        advice = "Check that the firewall admits SSH from here, and the pool's `address`."
        console = _excerpt(persist(self.cloud.console, handle, stop=stop))
        raise Refused(f"{name} is up. {faults[-1].message} {advice}{console}")

    def release(self, name: str) -> None:
        try:
            self._opened.pop(name, ExitStack()).close()
        finally:
            record = self.ledger.read(name)
            # Where every launch was turned down there is nothing to find, and perhaps no right to look.
            if not record or record.handle or record.asked:
                self._delete(name, record)
                self.ledger.forget(name)

    def _delete(self, name: str, record: "LaunchRecord | None") -> None:
        """With no record, nothing was launched, or else by a controller that has long been silent."""
        known = [record.handle] if record and record.handle else []
        visible = record.asked + UNSEEN if record and record.asked else 0

        def is_deleted() -> bool:
            last_look = time.time() > visible
            deleted = [persist(self.cloud.delete, handle) for handle in known]
            deleted += [persist(self.cloud.delete, vm.handle) for vm in persist(self.cloud.find, name)]
            return last_look or (bool(deleted) and all(deleted))

        if not is_deleted():
            progress.note(f"{name} may have been launched. Looking for it, to delete it")
            poll(is_deleted, math.inf, 10)

    def _image(self) -> str:
        """The same for all of a run, also if the lock changes before `farm resume`."""
        if kept := self.ledger.image:
            return kept
        # A stored run may come to a pool that its lock did not know.
        base = self.base_image()
        self.ledger.keep_image(image := base.baked or base.id)
        return image

    def _order(self, name: str, image: str) -> Order:
        config = self.config
        deadline = int(time.time() + config.lifetime)
        tags = config.tags | labels.labels(self.context.run, name, deadline)
        values = {"machine": name, "account": _USER, "key": self.ledger.public_key()}
        values |= {"sandbox": config.sandbox, "gpu": "yes" if config.gpu else "no"}
        script = config.machine.system.boot_script(values, self.cloud.kind, deadline)
        return Order(name, next(_choices(config, self.cloud)), image, tags, script, deadline)


class _Watch:
    """Asks the cloud about a machine that does not answer."""

    def __init__(self, pool: CloudPool, name: str, handle: Handle) -> None:
        self.gone = False
        self._pool, self._name, self._handle = pool, name, handle
        self._next_look = 0.0
        self._asking = threading.Lock()

    def __call__(self) -> bool:
        with self._asking, ignoring(FarmError):
            if not self.gone and time.monotonic() >= self._next_look:
                self._next_look = time.monotonic() + _BETWEEN_LOOKS
                vm = self._pool.cloud.look(self._handle)
                if not vm or vm.state != "running":
                    self.gone = True
                    reason = vm.reason if vm else "it was preempted, reached its lifetime or was deleted"
                    progress.warn(f"{self._name} is gone: {reason}")
        return self.gone


class LaunchRecord(BaseModel):
    choice: Choice
    handle: Handle | None = None
    asked: float | None = None
    """When a launch was last asked for whose machine the cloud may not show yet."""
    address: str | None = None
    host_key: str | None = None


class Ledger:
    """What a run has asked of a cloud, kept on the controller's disk for `farm resume` and `farm cancel`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.key_file = folder / "key"
        self._making_key = threading.Lock()

    def read(self, name: str) -> LaunchRecord | None:
        try:
            return LaunchRecord.model_validate_json((self._folder / f"{name}.json").read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def write(self, name: str, record: LaunchRecord) -> None:
        write_atomically(self._folder / f"{name}.json", record.model_dump_json().encode())

    def forget(self, name: str) -> None:
        (self._folder / f"{name}.json").unlink(missing_ok=True)

    @property
    def image(self) -> str | None:
        file = self._folder / "image"
        return file.read_text() if file.exists() else None

    def keep_image(self, image: str) -> None:
        write_atomically(self._folder / "image", image.encode())

    def public_key(self) -> str:
        """The run's own key is made when it is first needed."""
        from cryptography.hazmat.primitives import serialization as s
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        with self._making_key:
            if not self.key_file.exists():
                key = Ed25519PrivateKey.generate()
                private = key.private_bytes(s.Encoding.PEM, s.PrivateFormat.OpenSSH, s.NoEncryption())
                write_atomically(self.key_file, private, 0o600)
        public = s.load_ssh_private_key(self.key_file.read_bytes(), None).public_key()
        return public.public_bytes(s.Encoding.OpenSSH, s.PublicFormat.OpenSSH).decode()


def _choices(config: CloudPoolTable, cloud: Cloud) -> Iterator[Choice]:
    markets = [True, False] if config.spot and config.on_demand_fallback else [config.spot]
    machine_types: list[str] = config.machine_types
    for spot, machine_type, zone in product(markets, machine_types, cloud.zones):
        yield Choice(machine_type, zone, spot)


class Launch:
    def __init__(self, config: CloudPoolTable, cloud: Cloud, ledger: Ledger, stop: threading.Event) -> None:
        self._said_busy = False
        self._config, self._cloud, self._ledger, self._stop = config, cloud, ledger, stop
        self._unanswered: float | None = None

    def first_available(self, order: Order) -> LaunchRecord:
        refusals = []
        for choice in dict.fromkeys(_choices(self._config, self._cloud)):
            try:
                return self._try(replace(order, choice=choice))
            except NoCapacity as refusal:
                self._ledger.write(order.name, LaunchRecord(choice=choice, asked=self._unanswered))
                refusals.append(f"\n  {choice}: {refusal}")
        fallback = self._config.spot and not self._config.on_demand_fallback
        advice = f"Add zones or machine_types{', set on_demand_fallback,' if fallback else ''} or try later."
        raise InfrastructureError(f"No machine is to be had. {advice}{''.join(refusals)}")

    def _try(self, order: Order) -> LaunchRecord:
        def call() -> LaunchRecord:
            nonlocal order
            try:
                return self._await_boot(order.name, order.choice, self._launch(order))
            except Throttled as error:
                order = replace(order, repeat=order.repeat + 1)
                raise Busy(error.message, error.next_step) from error

        return persist(call, stop=self._stop)

    def _launch(self, order: Order) -> Handle:
        def call() -> Handle:
            if self._stop.is_set():
                raise Unwanted
            # If the controller dies during the call, this tells the next one to keep looking.
            self._ledger.write(order.name, LaunchRecord(choice=order.choice, asked=time.time()))
            try:
                return self._cloud.launch(order)
            except FarmError as error:
                if isinstance(error, Busy) and not self._said_busy:
                    self._said_busy = True
                    progress.note(f"{order.name}: {error.message} Trying again")
                if isinstance(error, Unanswered):
                    self._unanswered = time.time()
                self._ledger.write(order.name, LaunchRecord(choice=order.choice, asked=self._unanswered))
                raise

        handle = persist(call, stop=self._stop)
        self._ledger.write(order.name, LaunchRecord(choice=order.choice, handle=handle, asked=time.time()))
        progress.note(f"Starting {order.name}: {order.choice}")
        return handle

    def _await_boot(self, name: str, choice: Choice, handle: Handle) -> LaunchRecord:
        limit = self._config.boot_timeout or self._config.machine.system.boot_minutes * 60
        console, seen = "", False

        def booted() -> LaunchRecord | None:
            nonlocal console, seen
            vm = persist(self._cloud.look, handle, stop=self._stop)
            if vm and vm.state == "ended":
                with ignoring(FarmError):
                    console = self._cloud.console(handle) or console
                raise InfrastructureError(f"{name} ended while it started ({vm.reason}).{_excerpt(console)}")
            if seen and not vm:
                raise InfrastructureError(f"{name} was deleted while it started.{_excerpt(console)}")
            if vm and vm.state == "running":
                seen = True
                console = persist(self._cloud.console, handle, stop=self._stop) or console
                if vm.address and (host_key := _announced_key(name, console)):
                    return LaunchRecord(choice=choice, handle=handle, address=vm.address, host_key=host_key)
            return None

        if record := poll(booted, limit, 5, self._stop):
            self._ledger.write(name, record)
            return record
        advice = "Check the pool's image, or raise boot_timeout."
        raise InfrastructureError(
            f"{name} ({choice}) did not come up in {limit:.0f} s. {advice}{_excerpt(console)}"
        )


def _announced_key(name: str, console: str) -> str | None:
    """The host key, once the machine is ready. Only a whole line counts, since a console comes in pieces."""
    said = rf"wheelfarm: {re.escape(name)}"
    if ready := re.search(rf"{said} is ready: (ssh-ed25519 [A-Za-z0-9+/]{{68}})", console):
        return ready[1]
    if failed := re.search(rf"{said} (is unfit|failed): ([^\r\n]*)[\r\n]", console):
        text = f"{name} could not be set up: {printable(failed[2])}{_excerpt(console)}"
        raise Refused(text) if failed[1] == "is unfit" else InfrastructureError(text)
    return None


def _excerpt(console: str) -> str:
    lines = [line for line in printable(console).splitlines() if line.strip()][-_SHOWN_LINES:]
    if not lines:
        return " Its console is empty."
    return " The end of its console:" + "".join(f"\n  | {shortened(line, 300)}" for line in lines)
