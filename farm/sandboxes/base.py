"""The seam between the pipeline and whatever isolates a job."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Protocol

from farm.errors import InfrastructureError
from farm.files import write_atomically
from farm.intact import current_sha256
from farm.model.image import LockedImage
from farm.model.job import Job


class MachineLost(InfrastructureError):
    """The machine itself is gone, and with it every job that it ran."""


@dataclass(frozen=True)
class Attempt:
    """One try at a job. Only `job` is in the key; the rest may differ from try to try."""

    name: str
    """Unique among all runs, and fit for a host name."""
    job: Job
    image: LockedImage
    runner: bytes
    inputs: Mapping[str, Path]
    """Files by their path in the inputs folder. Paths name contents, so a machine needs each only once."""
    wheels: Sequence[Path]
    cpus: int
    memory: int
    """What the build is told that it has."""
    memory_limit: int
    """What it is stopped at."""
    first_cpu: int | None = 0
    """None where a quota limits the job, and it must not be tied to certain cores."""
    gpu: bool = False
    hostname: str = "wheelfarm"
    cache: Mapping[str, object] | None = field(default=None, repr=False)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    report_idle: bool = False
    """Whether other cells wait for this one, and would like the cores that it leaves idle."""

    @property
    def is_locked_down(self) -> bool:
        """Built-in images get what bubblewrap gives them. Other images may want to install packages."""
        return bool(self.image.layers)

    @property
    def dropped_capabilities(self) -> list[str]:
        return ["ALL"] if self.is_locked_down else ["NET_RAW", "MKNOD"]

    @property
    def has_read_only_root(self) -> bool:
        """A container's runtime has to put the GPU's driver there."""
        return self.is_locked_down and not self.gpu

    def job_files(
        self, linger: float = 0, env: Mapping[str, str] | None = None, tunnelled: bool = False
    ) -> dict[str, bytes | Path]:
        """The content of the job's folder.

        The runner stays for `linger` seconds after its work. If `tunnelled`, it first waits for the cache.
        """
        names = ("cpus", "memory", "memory_limit", "first_cpu", "cache", "secrets", "report_idle")
        settings = {name: getattr(self, name) for name in names}
        settings |= {"linger": linger, "env": env or {}, "tunnelled": tunnelled and bool(self.cache)}
        # The runner checks the machine's copies against these.
        settings["inputs"] = {name: current_sha256(path) for name, path in self.inputs.items()}
        return {
            "runner.pyz": self.runner,
            "job.json": json.dumps(asdict(self.job)).encode(),
            "attempt.json": json.dumps(settings).encode(),
            "log": b"",
            **{f"wheels/{wheel.name}": wheel for wheel in self.wheels},
        }


class Sandbox(Protocol):
    """Jobs run detached, so a new sandbox on the same machine can follow one that an earlier one started.

    Every method blocks and may be called from many threads. Faults are `InfrastructureError`.
    """

    def provide(self, image: LockedImage) -> None:
        """Get the image onto the machine. This may take minutes, and may be abandoned at any point."""

    def reach(self, port: int) -> str:
        """The `HOST:PORT` at which jobs find that port of the controller's loopback."""

    def start(self, attempt: Attempt) -> None:
        """Call it once for each name."""

    def follow(self, name: str, offset: int) -> Iterator[bytes]:
        """The log from that byte on. It ends when the job has ended, however that came about."""

    def collect(self, name: str, folder: Path) -> None:
        """Bring home the plain files that the ended job left. They lack `result.json` if it was cut off.

        The job keeps them too, since a later controller may have to ask again.
        """

    def remove(self, name: str) -> None:
        """Stop the job and delete all of it. It may be repeated, and may be called during `follow`."""

    def shell(self, attempt: Attempt, command: Sequence[str]) -> int:
        """Run a command, or else a shell, on the caller's terminal. The caller then calls `remove`."""

    def close(self) -> None:
        """Remove all that this machine holds for the run, also what an earlier sandbox left."""


def blames_the_machine(folder: Path) -> bool:
    """Whether a collected job says that its machine failed it, as with a damaged input."""
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        return bool(json.loads((folder / "result.json").read_bytes())["status"] == "error")
    return False


def record_memory_kill(folder: Path, how: str) -> None:
    """In `collect`, stand in for the result of a runner that was killed along with its job."""
    verdict = {"status": "failed", "reason": f"out of memory: {how}"}
    write_atomically(folder / "result.json", json.dumps(verdict).encode())
