"""`follow OFFSET`: print the log from that byte on, until the job has ended."""

import os
import sys
import time
from typing import List

from .places import Places


def main(places: Places, arguments: List[str]) -> int:
    pause = 0.0
    with open(places.log, "ab+", buffering=0) as log:
        log.seek(int(arguments[0]))
        while True:
            ended = os.path.exists(places.result)
            # Some C libraries remember that they have met the end of a file, until the next seek.
            log.seek(log.tell())
            chunk = log.read(1 << 20)
            if chunk:
                sys.stdout.buffer.write(chunk)
                sys.stdout.buffer.flush()
                pause = 0.0
            elif ended:
                return 0
            else:
                pause = min(pause + 0.005, 0.2)
                time.sleep(pause)
