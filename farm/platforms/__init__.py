"""All that differs between platforms. Other code asks a target, a kind of machine or a system, not a name."""

from farm.platforms import linux, windows
from farm.platforms.base import MachineKind, System, Target

TARGETS: dict[str, Target] = {each.name: each for module in (linux, windows) for each in module.TARGETS}
MACHINES: dict[str, MachineKind] = {each.machine.name: each.machine for each in TARGETS.values()}
SYSTEMS: dict[str, System] = {each.system.name: each.system for each in TARGETS.values()}
USUAL_TARGET = linux.TARGETS[0]
"""That of the built-in images' shipped locks, and of a remote pool that names none."""


def target_of_tag(tag: str) -> Target | None:
    return next((each for each in TARGETS.values() if each.is_tag(tag)), None)
