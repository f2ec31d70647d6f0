"""Keeps the store's record of a run fresh, without ever making the loop wait for the store."""

import threading
import time
from collections.abc import Callable

from farm.errors import FarmError, ignoring
from farm.model.records import RunRecord
from farm.store.runs import Runs

HEARTBEAT = 30.0
_PAUSE = 1.0


class Recorder:
    def __init__(self, runs: Runs, record: RunRecord, cancel: Callable[[], None]) -> None:
        """`cancel` is called when somebody has left word in the store."""
        self.latest = record
        self._runs, self._cancel = runs, cancel
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep, name="recorder", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _keep(self) -> None:
        saved, saved_at = self.latest, time.time()
        pause = _PAUSE
        while not self._closing.wait(pause):
            # In this order, the record has all that any journal with an earlier time has.
            began, record = time.time(), self.latest
            # The cells and the end of the run say so if the store stays out of reach.
            with ignoring(FarmError, OSError):
                if self._runs.is_asked_to_cancel(record.run):
                    self._cancel()
                if record is not saved or began - saved_at > HEARTBEAT:
                    self._runs.save_run(record.model_copy(update={"updated": began}))
                    saved, saved_at = record, began
            pause = min(max(_PAUSE, 20 * (time.time() - began)), HEARTBEAT)
