"""The commands that people wait for at a prompt."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Row, limit, timed
from tests.rigs.programs import FARM, ROOT

ROUNDS = 9


def measure(scratch: Path) -> Iterator[Row]:
    for label, argument in (("`farm --help`", "--help"), ("`farm plan` on the example", "plan")):
        argv = [*FARM, argument]
        yield limit(
            label, statistics.median(timed(argv, ROOT, FARM_HOME=str(scratch))[0] for _ in range(ROUNDS)), 0.5
        )
