"""What the `ec2` and `gce` pools' tables share."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, model_validator

from farm.config.pools.base import Count, Price, RemotePoolTable
from farm.model.fields import Duration, Size, Text, matching, not_empty, one_or_many


def some(pattern: str, advice: str) -> Any:
    """The type of one or more names."""
    names = one_or_many(Annotated[str, matching(pattern, advice)])
    return Annotated[names, not_empty("This cannot be empty. Give at least one.")]


def _not_ours(tags: dict[str, str]) -> dict[str, str]:
    for key in tags:
        if key.lower().startswith("wheelfarm-"):
            raise ValueError(f"Names such as {key!r} are how the farm finds its machines. Choose another.")
    return tags


def _endpoint(url: str) -> str:
    # The value is left out of the message, since it may hold a password.
    if not re.fullmatch(r"https?://[\w.-]+(:\d{1,5})?(/[\w./-]*)?", url, re.ASCII):
        raise ValueError("This is not a usable address. Write https://HOST or https://HOST:PORT.")
    return url.rstrip("/")


def _lifetime(seconds: float) -> float:
    if not 60 <= seconds <= 120 * 86400:
        raise ValueError('Give a time between "1m" and "120d".')
    return seconds


_Endpoint = Annotated[Text, AfterValidator(_endpoint)]
NotOurs = AfterValidator(_not_ours)
MachineTypes = some(r"[a-z][a-z0-9.-]*", 'Write a type such as "c7i.8xlarge" or "c3-standard-44".')


class CloudPoolTable(RemotePoolTable):
    machine_types: MachineTypes  # type: ignore[valid-type]
    """In order of preference."""
    image: Text
    """The VM's image. The lock records what it resolved to."""
    sandbox: Literal["docker", "host"] = "docker"
    """`host` runs jobs directly on a machine that has the toolchain."""
    registry: Text | None = None
    """Where `farm images push` put the images. Without one, those that a machine lacks are sent to it."""
    max_machines: Count = 4
    cpus: Count | None = None
    """The cores of the smallest of the types. Cells that ask for more go to another pool."""
    memory: Size | None = None
    """Its memory."""
    disk: Size = 100 << 30
    gpu: bool = False
    """Whether the machines have an NVIDIA GPU for tests."""
    spot: bool = False
    on_demand_fallback: bool = False
    """Whether to pay the full price when no spot machine is to be had."""
    on_demand_price: Price | None = None
    """What such a machine costs for an hour."""
    address: Literal["public", "private"] = "public"
    """Which of a machine's addresses to connect to. With `private` it gets no public one."""
    lifetime: Annotated[Duration, AfterValidator(_lifetime)] = 24 * 3600.0
    """After this a machine deletes itself, whatever it is doing."""
    boot_timeout: Duration | None = None
    """How long a machine may take to come up. By default 15 minutes, and 30 for Windows."""
    endpoint: _Endpoint | None = None
    """The address of the cloud's API, for private endpoints and compatible servers."""
    tags: dict[str, str] = {}

    @property
    def disk_gib(self) -> int:
        return math.ceil(self.disk / 2**30)

    @model_validator(mode="after")
    def _priced(self) -> "CloudPoolTable":
        if self.spot and self.on_demand_fallback and self.hourly_price and self.on_demand_price is None:
            raise ValueError("With on_demand_fallback, costs would be counted too low. Add on_demand_price.")
        return self
