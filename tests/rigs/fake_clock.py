"""A clock that skips what a run would wait for."""

import multiprocessing
import time


class FakeClock:
    """It takes the place of the module `time`. Forked processes share what it has skipped."""

    def __init__(self):
        self._skipped = multiprocessing.RawValue("d")
        self.is_hurrying = False
        """Set while a lost job waits for its next attempt: each look at the clock then skips a little."""

    def time(self):
        if self.is_hurrying:
            self._skipped.value += 0.1
        return time.time() + self._skipped.value

    def sleep(self, seconds):
        self._skipped.value += seconds
        time.sleep(0.001)

    def __getattr__(self, name):
        return getattr(time, name)
