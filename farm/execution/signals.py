"""Signals that ask a run to stop."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from farm import progress
from farm.execution.context import RunContext
from farm.execution.controller import INTERRUPTED, Controller


@contextmanager
def cancelling_on_signals(controller: Controller, context: RunContext) -> Iterator[None]:
    """Ctrl-C, SIGTERM and a closed terminal all stop the builds and release the machines."""
    count = 0

    def stop(advice: str = "") -> None:
        controller.cancel(INTERRUPTED)
        # The loop may be in the middle of printing.
        threading.Thread(target=progress.note, args=[f"Stopping the builds.{advice}"]).start()

    def interrupt(*_: object) -> None:
        nonlocal count
        count += 1
        if count > 2:
            raise KeyboardInterrupt
        stop(f" Once more quits at once; `farm cancel {context.run}` then cleans up." if count == 2 else "")

    def hang_up(number: int, _: object) -> None:
        # The shell and the kernel each send one. That is no impatience, and the run's end must be stored.
        signal.signal(number, signal.SIG_IGN)
        stop()

    before = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    # Under nohup it is ignored, and the run goes on.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        before[signal.SIGHUP] = signal.signal(signal.SIGHUP, hang_up)
    try:
        yield
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, handler)
