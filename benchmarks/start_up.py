"""The commands that people wait for at a prompt."""

import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import ROOT, Row, limit, timed

ROUNDS = 9


def measure(scratch: Path) -> Iterator[Row]:
    for label, argument in (("`farm --help`", "--help"), ("`farm plan` on the example", "plan")):
        argv = [sys.executable, "-P", "-m", "farm", argument]
        yield limit(
            label, statistics.median(timed(argv, ROOT, FARM_HOME=str(scratch))[0] for _ in range(ROUNDS)), 0.5
        )
