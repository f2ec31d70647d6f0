"""What each kind of input offers. `Job.inputs` has a job's pins, by kind."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from farm.model.job import Job
from farm.runner.places import Places

Request = TypeVar("Request", contravariant=True)


class InputKind(Protocol[Request]):
    """A pin is text that names a file by its content. Any thread may call these methods."""

    def pin(self, wanted: Request) -> tuple[str, ...]:
        """Lock what is asked for. The pins go into the job, and so into its key."""

    def fetch(self, pins: Sequence[str]) -> list[Path]:
        """The file of each pin on the controller, checked against its digest."""

    def stage(self, pin: str, places: Places) -> str:
        """Where the runner looks for that file."""


def staged(job: Job, kinds: Mapping[str, InputKind[Any]]) -> dict[str, Path]:
    """The files that a job reads, by their paths in its folder of inputs."""
    places = Places()
    return {
        kinds[kind].stage(pin, places).removeprefix(f"{places.inputs}/"): file
        for kind, pins in job.inputs.items()
        for pin, file in zip(pins, kinds[kind].fetch(pins), strict=True)
    }
