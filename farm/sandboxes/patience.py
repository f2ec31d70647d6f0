"""How long a machine is waited for that has stopped answering."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Patience:
    seconds: float
    is_gone: Callable[[], bool] = lambda: False
    """Ends the wait early."""

    def pause(self, since: float) -> bool:
        """Wait before the next try, for a cut that began at that monotonic time. False if it is no use."""
        if time.monotonic() >= since + self.seconds or self.is_gone():
            # The calls that clean up need not wait as long again.
            self.seconds = 0
            return False
        time.sleep(0.5)
        return True
