"""Where things are inside an assembled image, and how its layers are named."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from farm.files import sha256_of_data
from farm.model.image import Layer
from farm.model.interpreter import INTERPRETERS

ASSEMBLY = 2
"""Raise this with any change to the files that assembly writes. It is part of every image's identity."""
ASSEMBLED_BY = {1: "wheelfarm 0.1.0 (commit dc5ba59)"}
"""The last version that can make the images of each earlier assembly."""

TOOLCHAIN = "/opt/toolchain"
CUDA = "/usr/local/cuda"
CHANNEL = "conda-forge"


def python_prefix(version: str) -> str:
    if python := INTERPRETERS.get(version):
        return f"/opt/python/{python.python_tag}-{python.tag}"
    # An image may also hold one that no cell can be for, such as 2.7.
    return "/opt/python/cp{0}-cp{0}".format(version.replace(".", ""))


def in_order(pythons: Iterable[str]) -> tuple[str, ...]:
    """Each version once, and 3.9 before 3.10."""
    return tuple(sorted(set(pythons), key=lambda version: tuple(map(int, version.split(".")))))


def layer_digest(layer: Layer) -> str:
    return sha256_of_data([layer.prefix, sorted(layer.packages), ASSEMBLY])


@dataclass(frozen=True)
class Package:
    """One line of a layer's lock."""

    channel: str
    subdir: str
    file: str
    sha256: str
    size: int

    @classmethod
    def parse(cls, line: str) -> Self:
        path, sha256, size = line.split(" ")
        channel, subdir, file = path.split("/")
        return cls(channel, subdir, file, sha256, int(size))

    def __str__(self) -> str:
        return f"{self.channel}/{self.subdir}/{self.file} {self.sha256} {self.size}"

    @property
    def name(self) -> str:
        return self.file.rsplit("-", 2)[0]

    @property
    def version(self) -> str:
        return self.file.rsplit("-", 2)[1]

    @property
    def build(self) -> str:
        return self.file.rsplit("-", 2)[2].removesuffix(".conda").removesuffix(".tar.bz2")


def packages_of(layer: Layer) -> list[Package]:
    return [Package.parse(line) for line in layer.packages]
