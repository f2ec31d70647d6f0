"""How long a machine is waited for that has stopped answering."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from farm.retries import retrying

T = TypeVar("T")


@dataclass
class Patience:
    seconds: float
    is_gone: Callable[[], bool] = lambda: False
    """Ends the wait early."""

    def persist(self, call: Callable[[], T], is_cut: Callable[[BaseException], bool]) -> T:
        """The seconds count from the first cut, since the call itself may take longer."""
        since = None

        def is_worth_waiting(fault: BaseException) -> bool:
            nonlocal since
            if not is_cut(fault):
                return False
            since = since or time.monotonic()
            if time.monotonic() >= since + self.seconds or self.is_gone():
                # The calls that clean up need not wait as long again.
                self.seconds = 0
            return self.seconds > 0

        return retrying(Exception, when=is_worth_waiting, longest_pause=0.5)(call)
