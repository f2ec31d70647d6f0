"""From the text of `build.image` to a locked image."""

import re
from dataclasses import dataclass
from pathlib import Path

from farm.errors import InputError, did_you_mean
from farm.files import sha256_of_data
from farm.images import dockerfile
from farm.images.layout import ASSEMBLY
from farm.images.locks import SHIPPED, damage, read_lock, write_lock
from farm.images.solve import Wanted, solve_image
from farm.progress import Progress
from farm.spec.image import OCI_REFERENCE, ImageDefinition, read_definition
from farm.spec.locked_image import LockedImage

_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,62}")
_OCI = re.compile(OCI_REFERENCE)


@dataclass(frozen=True)
class Entry:
    """What a reference asks for."""

    reference: str
    definition: ImageDefinition
    file: Path | None = None
    """The definition's file, if the reference is a name."""
    built_in: bool = False


class Catalog:
    """The built-in images, and those of the project in `base`. Only `lock` uses a network or an engine."""

    def __init__(self, base: Path, mirror: str | None = None) -> None:
        self._base = base
        self._mirror = mirror

    def names(self) -> list[str]:
        files = [*SHIPPED.glob("*.toml"), *(self._base / "images").glob("*.toml")]
        return sorted({file.stem for file in files if _NAME.fullmatch(file.stem)})

    def default_for(self, platform: str, accelerator: str) -> str:
        system = "windows" if platform.startswith("win") else "linux"
        name = system if accelerator == "cpu" else f"{system}-{accelerator}"
        if name in self.names():
            return name
        advice = "Name one in build.image."
        if system in self.names() and (cuda := re.fullmatch(r"cu(\d+)(\d)", accelerator)):
            lines = f'extends = "{system}" and cuda = "{cuda[1]}.{cuda[2]}"'
            advice = f"Define one: write images/{name}.toml with the two lines {lines}."
        raise InputError(f"There is no built-in image for {accelerator} on {platform}.", advice)

    def locked(self, reference: str, platform: str, pinned: LockedImage | None = None) -> LockedImage | None:
        """`pinned` or else the image's own lock, whichever is first to match what the reference asks for."""
        entry = self.entry(reference)
        digest = self._digest(entry)
        if not (pinned and pinned.definition == digest and pinned.platform == platform):
            pinned = read_lock(entry.file.with_suffix(".lock")).get(platform) if entry.file else None
        if pinned is None or pinned.definition != digest:
            return None
        if reason := damage(pinned):
            raise InputError(
                f"The lock of the image {reference!r} is damaged: {reason}.",
                "Restore the lock file, or delete it so that it is written again.",
            )
        # Newer assembly steps keep the packages. They change the identity, so nothing stale is reused.
        current = {"name": reference, "assembly": ASSEMBLY if pinned.layers else 0}
        return LockedImage.model_validate(pinned.model_dump() | current)

    def lock(self, reference: str, platform: str, progress: Progress) -> LockedImage:
        """Solve, pull or build the image afresh. No lock file is written."""
        return self._lock(self.entry(reference), platform, progress)

    def save(self, image: LockedImage) -> Path:
        """Write the lock beside the image's definition."""
        file = self.entry(image.name).file
        if file is None:
            raise InputError(f"{image.name!r} has no definition file.", "The matrix file's lock pins it.")
        path = file.with_suffix(".lock")
        write_lock(path, read_lock(path) | {image.platform: image})
        return path

    def parents_first(self, references: list[str]) -> list[str]:
        """The order in which to lock them, since an image takes layers from its parent's lock."""

        def depth(entry: Entry) -> int:
            return 1 + max(map(depth, self._parents(entry)), default=0)

        entries = [self.entry(reference) for reference in references]
        for entry in entries:
            self._digest(entry)  # This refuses a circle.
        return [entry.reference for entry in sorted(entries, key=depth)]

    def entry(self, reference: str, *, built_in: bool = False) -> Entry:
        own = self._base / "images" / f"{reference}.toml"
        shipped = SHIPPED / f"{reference}.toml"
        if _NAME.fullmatch(reference):
            if not built_in and own.is_file() and own.resolve() != shipped:
                return Entry(reference, read_definition(own), own)
            if shipped.is_file():
                return Entry(reference, read_definition(shipped), shipped, built_in=True)
        if not built_in and dockerfile.looks_like_path(reference):
            return Entry(reference, ImageDefinition(dockerfile=reference))
        if not built_in and not _NAME.fullmatch(reference) and _OCI.fullmatch(reference):
            return Entry(reference, ImageDefinition(oci=reference))
        raise InputError(
            f"There is no image {reference!r}.",
            f"{did_you_mean(reference, self.names())} An image in a registry needs its tag, as in debian:12.",
        )

    def _dockerfile(self, entry: Entry) -> Path | None:
        folder = entry.file.parent if entry.file else self._base
        return folder / entry.definition.dockerfile if entry.definition.dockerfile else None

    def _parents(self, entry: Entry) -> list[Entry]:
        if path := self._dockerfile(entry):
            names = dockerfile.farm_bases(path)
        else:
            names = [entry.definition.extends] if entry.definition.extends else []
        try:
            # A project's own `linux` may extend the built-in one, and built-in images know only each other.
            return [self.entry(name, built_in=entry.built_in or name == entry.reference) for name in names]
        except InputError as error:
            raise InputError(f"{path or entry.file}: {error.message}", error.next_step) from error

    def _digest(self, entry: Entry, children: tuple[Entry, ...] = ()) -> str:
        if entry.built_in:
            # Only the name counts, so that a pinned copy outlives an upgrade of wheelfarm.
            return sha256_of_data({"built-in": entry.reference})
        if entry in children:
            circle = " -> ".join(link.reference for link in (*children, entry))
            raise InputError(f"{entry.file}: images extend each other: {circle}.", "Break the circle.")
        path = self._dockerfile(entry)
        return sha256_of_data(
            [
                entry.definition.model_dump(exclude_defaults=True),
                dockerfile.digest(path) if path else None,
                [self._digest(parent, (*children, entry)) for parent in self._parents(entry)],
            ]
        )

    def _wanted(self, entry: Entry) -> Wanted:
        if entry.definition.oci or entry.definition.dockerfile:
            raise InputError(
                f"{entry.file}: no definition can extend this image, as it is not made of packages.",
                f"Use a Dockerfile that starts with FROM wheelfarm/{entry.reference}.",
            )
        parents = self._parents(entry)
        return (self._wanted(parents[0]) if parents else Wanted()).extended(entry.definition)

    def _lock(self, entry: Entry, platform: str, progress: Progress) -> LockedImage:
        digest = self._digest(entry)
        parents = self._parents(entry)
        if entry.definition.oci or entry.definition.dockerfile:
            from farm.images.foreign import lock_foreign

            bases = {parent.reference: self._inherited(parent, platform, progress) for parent in parents}
            origin = self._dockerfile(entry) or str(entry.definition.oci)
            found = lock_foreign(origin, platform, bases, progress, self._mirror)
            own = {"name": entry.reference, "definition": digest, "env": found.env | entry.definition.env}
            return LockedImage.model_validate(found.model_dump() | own)
        wanted = self._wanted(entry)
        if entry.definition.cuda_packages and not wanted.cuda:
            raise InputError(f"{entry.file}: cuda_packages needs a CUDA toolkit.", 'Add cuda = "12.9".')
        parent = None
        if parents:
            parent = self._wanted(parents[0]), self._inherited(parents[0], platform, progress)
        return solve_image(entry.reference, digest, platform, wanted, parent, progress, self._mirror)

    def _inherited(self, entry: Entry, platform: str, progress: Progress) -> LockedImage:
        catalog = Catalog(SHIPPED.parent) if entry.built_in else self
        return catalog.locked(entry.reference, platform) or self._lock(entry, platform, progress)
