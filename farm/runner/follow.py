"""`follow OFFSET`: print the log from that byte on, until the job has ended."""

import os
import sys
import time
from typing import IO, Callable, Iterator, List

from .places import Places


def main(places: Places, arguments: List[str]) -> int:
    with open(places.log, "ab+", buffering=0) as log:
        for chunk in tail(log, int(arguments[0]), lambda: os.path.exists(places.result)):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
    return 0


def tail(log: IO[bytes], offset: int, has_ended: Callable[[], bool]) -> Iterator[bytes]:
    """A growing file from that byte on. An empty chunk comes for each look that found nothing new."""
    pause = 0.0
    while True:
        ended = has_ended()
        # Some C libraries remember that they have met the end of a file, until the next seek.
        log.seek(offset)
        chunk = log.read(1 << 18)
        if ended and not chunk:
            return
        offset += len(chunk)
        yield chunk
        if chunk:
            pause = 0.0
        else:
            pause = min(pause + 0.005, 0.2)
            time.sleep(pause)
