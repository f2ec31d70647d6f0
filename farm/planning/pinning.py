"""Requirements as a kind of input: from the lock, or else resolved now and added to it."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from farm import progress
from farm.config.lock import Lock
from farm.errors import InputError
from farm.inputs.package_index import PackageIndex
from farm.inputs.requirements import wheelhouse
from farm.model.job import Wanted
from farm.model.plan import RunPlan
from farm.runner.places import Places


class Pinning:
    def __init__(self, lock: Lock, index: PackageIndex) -> None:
        self.lock, self.index = lock, index
        self._resolving: dict[Wanted, threading.Lock] = defaultdict(threading.Lock)
        self._has_told = False

    def known(self, wanted: Wanted) -> tuple[str, ...] | None:
        return self.lock.requirements.get(wanted) if wanted.requires else ()

    def pin(self, wanted: Wanted) -> tuple[str, ...]:
        """Any thread may call this."""
        if self.known(wanted) is None:
            self._resolve(wanted)
            self.save()
        return self.known(wanted) or ()

    def fetch(self, pins: Sequence[str]) -> list[Path]:
        return wheelhouse.fetch(pins, index=self.index)

    def stage(self, pin: str, places: Places) -> str:
        return places.requirement(pin)

    def pin_all(self, wanted: Iterable[Wanted]) -> dict[Wanted, InputError]:
        """Returns why some have no solution. The lock is not saved."""
        missing = [each for each in dict.fromkeys(wanted) if self.known(each) is None]
        if not missing:
            return {}
        self.lock.allow_change(_describe(missing[0]))
        progress.note("Locking requirements")
        with ThreadPoolExecutor(8) as workers:
            outcomes = {each: workers.submit(self._resolve, each) for each in missing}
        faults = {each: fault for each, outcome in outcomes.items() if (fault := outcome.exception())}
        for fault in faults.values():
            if not isinstance(fault, InputError):
                raise fault
        return {each: fault for each, fault in faults.items() if isinstance(fault, InputError)}

    def save(self) -> None:
        try:
            if self.lock.save() and not self._has_told:
                self._has_told = True
                progress.note(f"Wrote {self.lock.path}")
        except OSError as error:
            progress.warn(f"{self.lock.path} cannot be written ({error.strerror}), so it pins nothing.")

    def _resolve(self, wanted: Wanted) -> None:
        from farm.inputs.requirements.resolve import resolve

        self.lock.allow_change(_describe(wanted))
        with self._resolving[wanted]:
            if self.known(wanted) is None:
                target = {"python": wanted.python, "platform": wanted.platform}
                wheels = resolve(wanted.requires, **target, glibc=wanted.glibc or None, index=self.index)
                self.lock.add_requirements(wanted, wheels)


def _describe(wanted: Wanted) -> str:
    return f"{', '.join(wanted.requires)} for Python {wanted.python} on {wanted.platform}"


def with_pins(plan: RunPlan, lock: Lock) -> RunPlan:
    images = tuple(lock.machine_images.values())
    return replace(plan, requirements=tuple(lock.requirements.items()), machine_images=images)


def stored_lock(plan: RunPlan, folder: Path) -> Lock:
    """A lock in a run's own folder, with the pins that its plan was made with."""
    lock = Lock(folder / "release.toml").load()
    lock.requirements.update(plan.requirements)
    lock.machine_images.update((image.key, image) for image in plan.machine_images)
    return lock
