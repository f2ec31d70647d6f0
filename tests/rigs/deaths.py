"""Kill or stall a controller at a crash point, which a signal from outside hits only by luck."""

import signal

_AT = """
import itertools, os, signal, threading
from farm.execution import crash_points

def listen(point, calls=itertools.count(1)):
    if point is crash_points.{point} and {call} in (None, next(calls)):
        {action}

crash_points.listeners.append(listen)
"""


def dying_at(point, call=1):
    """A value for `altered_by`. Several can be added together."""
    return _AT.format(point=point, call=call, action="os.kill(os.getpid(), signal.SIGKILL)")


def stalling_at(point):
    """The same, but each thread that gets there stays."""
    return _AT.format(point=point, call=None, action="threading.Event().wait()")


def die_at(farm, point, *arguments, call=1, stalled=None):
    """Run `submit`, or another command, up to that point."""
    altered_by = dying_at(point, call) + (stalling_at(stalled) if stalled else "")
    farm(*arguments or ["submit"], altered_by=altered_by, expect=-signal.SIGKILL)
