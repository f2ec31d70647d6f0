"""`images/NAME.toml`: what an image is to hold."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from farm.spec.fields import AnyText, Name, Table, Text, Variable, as_list, matching
from farm.spec.toml_file import TomlFile

OCI_REFERENCE = r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?"


def _quoted(value: Any) -> Any:
    if isinstance(value, int | float):
        raise ValueError(f'TOML read this as the number {value}. Put the version in quotes, as in "3.10".')
    return value


def package_name(spec: str) -> str:
    return re.split(r"[^\w.-]", spec, maxsplit=1)[0].lower()


_Version = Annotated[str, matching(r"\d{1,2}\.\d{1,2}", "Write MAJOR.MINOR."), BeforeValidator(_quoted)]
_Package = Annotated[
    str,
    matching(r"\w[\w.-]*([ =<>!~][\w .*+,|=<>!~-]*)?", 'Write a conda-forge package such as "bazel=8".'),
]
_Packages = Annotated[list[_Package], BeforeValidator(as_list)]


class ImageDefinition(Table):
    """An image made of conda-forge packages, or else one that `oci` or `dockerfile` names."""

    extends: Name | None = None
    """The image whose settings to start from, such as `linux`."""
    pythons: Annotated[list[_Version], BeforeValidator(as_list), Field(min_length=1)] | None = None
    """The CPython versions. They replace the inherited ones."""
    glibc: _Version | None = None
    """The C library's version, and so the oldest Linux on which the wheels run."""
    cuda: _Version | None = None
    """The CUDA toolkit's version."""
    packages: _Packages = Field(default_factory=list)
    """Packages for `/opt/toolchain`. Each replaces the inherited one of its name."""
    cuda_packages: _Packages = Field(default_factory=list)
    """Packages for `/usr/local/cuda`, such as `cudnn` or `libcublas-dev`."""
    env: dict[Variable, AnyText] = Field(default_factory=dict)
    """Further environment variables."""
    oci: Annotated[str, matching(OCI_REFERENCE, "Write REPOSITORY:TAG or REPOSITORY@DIGEST.")] | None = None
    """An image in a registry or in the local engine."""
    dockerfile: Text | None = None
    """A Dockerfile, relative to this file. Its folder is the build's context."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        for origin in ("oci", "dockerfile"):
            others = sorted(self.model_fields_set - {origin, "env"})
            if origin in self.model_fields_set and others:
                raise ValueError(f"{origin} cannot go with {', '.join(others)}. Remove one of them.")
        if not (self.extends or self.oci or self.dockerfile or (self.glibc and self.pythons)):
            raise ValueError('This image starts from nothing. Add extends = "linux", or oci, or dockerfile.')
        return self


def read_definition(path: Path) -> ImageDefinition:
    file = TomlFile(path, "Write it, or name another image.")
    definition = file.validate(ImageDefinition)
    file.raise_problems()
    return definition
