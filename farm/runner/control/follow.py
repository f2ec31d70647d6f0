"""`follow OFFSET`: until the job ends, print the log from that byte on, and all events to standard error."""

import os
import time
from typing import IO, Callable, Iterator, List, Tuple

from ..core.log import show
from ..places import Places
from ..protocol import EVENTS, LOG


def main(places: Places, arguments: List[str]) -> int:
    with open(places.log, "ab+", buffering=0) as log, open(places.events, "ab+", buffering=0) as events:
        for channel, chunk in tail(log, events, int(arguments[0]), lambda: os.path.exists(places.result)):
            show(chunk, is_error=channel != LOG)
    return 0


def tail(
    log: IO[bytes], events: IO[bytes], offset: int, has_ended: Callable[[], bool]
) -> Iterator[Tuple[int, bytes]]:
    """What each look adds to the two growing files, also if that is nothing."""
    pause, heard = 0.0, 0
    while True:
        ended = has_ended()
        # Some C libraries remember that they have met the end of a file, until the next seek.
        log.seek(offset)
        events.seek(heard)
        chunk, news = log.read(1 << 18), events.read(1 << 18)
        if ended and not (chunk or news):
            return
        offset, heard = offset + len(chunk), heard + len(news)
        yield from ((EVENTS, news), (LOG, chunk))
        if chunk or news:
            pause = 0.0
        else:
            pause = min(pause + 0.005, 0.2)
            time.sleep(pause)
