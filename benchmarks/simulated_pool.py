"""`MATRIX MACHINES`: a whole submit whose machines are make-believe, so that only the controller is measured.

Planning, the scheduler, the pipeline, the checks, the store and the report are the real ones.
"""

import io
import json
import resource
import sys
import time
import zipfile
from pathlib import Path
from unittest import mock

from farm.cli import main
from farm.pools.base import Machine, Offer
from farm.runner.wheels.check import record_entry

JOB_SECONDS = 2


class Pretend:
    """Both the pool and each machine's sandbox."""

    def __init__(self, machines: int) -> None:
        self._machines = machines

    def offer(self) -> Offer:
        return Offer("linux_x86_64", self._machines, 1, 8, 32 << 30)

    def acquire(self, name: str, stop: object) -> Machine:
        return Machine(self, 8, 32 << 30, name)

    def forward_port(self, port: int) -> str:
        return f"127.0.0.1:{port}"

    def follow(self, name: str, offset: int):
        for step in range(10):
            time.sleep(JOB_SECONDS / 10)
            yield f"[{step} / 10] Compiling\n".encode() * 10

    def collect(self, name: str, folder: Path) -> None:
        files = {
            "tiny-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: tiny\nVersion: 1\nSummary: {name}\n",
            "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nTag: cp312-cp312-linux_x86_64\n",
        }
        rows = [",".join([path, *record_entry(io.BytesIO(text.encode()))]) for path, text in files.items()]
        (folder / "wheels").mkdir(parents=True)
        with zipfile.ZipFile(folder / "wheels/tiny-1-cp312-cp312-linux_x86_64.whl", "w") as wheel:
            for path, text in {**files, "tiny-1.dist-info/RECORD": "\n".join(rows)}.items():
                wheel.writestr(path, text)
        (folder / "result.json").write_text('{"status": "passed"}')

    def _nothing(self, *_: object) -> None:
        pass

    pin = provide = start = remove = release = _nothing


matrix, machines = sys.argv[1:]
pools = mock.patch("farm.pools.local.open_pool", return_value=Pretend(int(machines)))
with pools, mock.patch("sys.argv", ["farm", "submit", "-m", matrix]), mock.patch("sys.stdout", sys.stderr):
    try:
        main()
    except SystemExit as end:
        if end.code:
            raise
used = resource.getrusage(resource.RUSAGE_SELF)
print(json.dumps({"seconds": used.ru_utime + used.ru_stime, "megabytes": used.ru_maxrss * 1024 / 1e6}))
