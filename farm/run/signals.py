"""Signals that ask a run to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from farm.run.controller import INTERRUPTED, Controller
from farm.run.workshop import Workshop


@contextmanager
def cancelling_on_signals(controller: Controller, shop: Workshop) -> Iterator[None]:
    count = 0

    def interrupt(*_: object) -> None:
        nonlocal count
        count += 1
        controller.cancel(INTERRUPTED)
        if count > 2:
            raise KeyboardInterrupt
        advice = f" Once more quits at once; `farm cancel {shop.run}` then cleans up." if count == 2 else ""
        # The loop may be in the middle of printing.
        threading.Thread(target=shop.progress.note, args=[f"Stopping the builds.{advice}"]).start()

    before = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
