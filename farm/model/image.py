"""An image as a lock pins it."""

from functools import cached_property

from farm.files import sha256_of_data
from farm.model.fields import Table
from farm.platforms import TARGETS
from farm.platforms.base import Target


class Layer(Table):
    """One folder of an image, filled from conda-forge packages."""

    prefix: str
    """The folder's path inside the image."""
    packages: list[str]
    """One `CHANNEL/SUBDIR/FILE SHA256 SIZE` for each package."""


class Download(Table):
    """One part of a Windows image."""

    name: str
    url: str
    sha256: str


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
    """The versions of its tools, such as bazel, gcc, msvc, ccache, auditwheel, uv and cudnn."""
    env: dict[str, str] = {}
    """The environment that its tools need, with a `PATH` that leads to none of `pythons`."""
    assembly: int = 0
    """The version of the steps that turn `layers` or `downloads` into a file system."""
    layers: list[Layer] = []
    oci: str | None = None
    """Instead of layers: `REPOSITORY@sha256:DIGEST`, or the id of an image that is in no registry."""
    base: str | None = None
    """For Windows: the container image on which `downloads` are installed."""
    downloads: list[Download] = []
    cuda_packages: list[str] = []
    """For Windows: the parts of the CUDA toolkit to install."""
    python_packages: list[str] = []
    """For Windows: one `FILE SHA256` for delvewheel and for each package that it needs."""
    root: str | None = None
    """For a machine that is kept by hand, and only then: the folder in which jobs run."""

    @property
    def target(self) -> Target:
        return TARGETS[self.platform]

    @cached_property
    def identity(self) -> str:
        return sha256_of_data(self.model_dump(exclude={"name", "definition"}, exclude_defaults=True))


class MachineImage(Table):
    """A pool's image, as a lock pins it."""

    kind: str
    place: str
    """The region or the project."""
    name: str
    """As the pool's `image` gives it."""
    gpu: bool = False
    id: str
    baked: str | None = None
    """The image that `farm images bake` made from it, which is launched instead."""
    holds: list[str] = []
    """The identities of the toolchain images on the baked one."""

    @property
    def key(self) -> tuple[str, str, str, bool]:
        return self.kind, self.place, self.name, self.gpu
