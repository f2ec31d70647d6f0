"""Kill a controller at an exact step, which a signal from outside hits only by luck."""

import signal

_DYING = """
import os, pkgutil, signal

owner = pkgutil.resolve_name({owner!r})
real, calls = getattr(owner, {name!r}), []

def step(*arguments, **options):
    calls.append(real(*arguments, **options))
    if len(calls) == {call}:
        os.kill(os.getpid(), signal.SIGKILL)
    return calls[-1]

setattr(owner, {name!r}, step)
"""


def dying_after(step, call=1):
    """A value for `altered_by`. `step` is a function or a method, by its path inside `farm`."""
    owner, _, name = f"farm.{step}".rpartition(".")
    return _DYING.format(owner=owner, name=name, call=call)


def die_after(farm, step, *arguments, call=1):
    """Run `submit`, or another command, up to that step."""
    farm(*arguments or ["submit"], altered_by=dying_after(step, call), expect=-signal.SIGKILL)
