"""An image as a lock pins it."""

from functools import cached_property

from farm.files import sha256_of_data
from farm.spec.fields import Table


class Layer(Table):
    """One folder of an image, filled from conda-forge packages."""

    prefix: str
    """The folder's path inside the image."""
    packages: list[str]
    """One `CHANNEL/SUBDIR/FILE SHA256 SIZE` for each package."""


class LockedImage(Table):
    """All that planning needs to know about an image, with no download and no engine."""

    name: str
    """As `build.image` gives it."""
    platform: str
    definition: str
    """The digest of what was asked for. When that changes, the image is locked again."""
    pythons: dict[str, str]
    """From a version such as `3.12` to the interpreter's path inside the image."""
    cuda: str | None = None
    """The toolkit's version, such as `12.9`."""
    glibc: str | None = None
    tools: dict[str, str] = {}
    """The versions of those of bazel, gcc, msvc, ccache, auditwheel, patchelf, uv and cudnn that it has."""
    env: dict[str, str] = {}
    """The environment that its tools need, with a `PATH` that leads to none of `pythons`."""
    assembly: int = 0
    """The version of the steps that turn `layers` into a file system."""
    layers: list[Layer] = []
    oci: str | None = None
    """Instead of layers: `REPOSITORY@sha256:DIGEST`, or the id of an image that is in no registry."""

    @cached_property
    def identity(self) -> str:
        return sha256_of_data(self.model_dump(exclude={"name", "definition"}, exclude_defaults=True))
