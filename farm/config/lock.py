"""`release.lock`: the images, requirements and source distribution that a matrix file resolved to."""

import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from farm.config.matrix.source import Sdist
from farm.config.toml.file import TomlFile
from farm.errors import InputError
from farm.files import write_atomically
from farm.model.fields import Table
from farm.model.image import Image, MachineImage
from farm.model.job import Wanted

_HEADER = "# Written by wheelfarm. Commit this file; `farm lock --upgrade` renews it.\n"


class LockedRequirements(Table):
    python: str
    platform: str
    glibc: str = ""
    requires: list[str]
    wheels: list[str]
    """One `FILE SHA256` for each package."""


class LockFile(Table):
    """What a matrix file resolved to. wheelfarm writes it."""

    version: Literal[1] = Field(alias="schema")
    sdist: Sdist | None = None
    images: list[Image] = []
    requirements: list[LockedRequirements] = []
    machine_images: list[MachineImage] = []


class Lock:
    """The lock beside a matrix file. Any thread may add to it."""

    def __init__(self, matrix_file: Path, frozen: bool = False) -> None:
        self.path = matrix_file.with_suffix(".lock")
        self.frozen = frozen
        self.sdist: Sdist | None = None
        self.images: dict[tuple[str, str], Image] = {}
        self.requirements: dict[Wanted, tuple[str, ...]] = {}
        self.machine_images: dict[tuple[str, str, str, bool], MachineImage] = {}
        self._mutex = threading.Lock()
        self._saved: dict[str, Any] = {}

    def load(self) -> "Lock":
        if not self.path.exists():
            return self
        advice = "Restore it from version control, or run `farm lock --upgrade`."
        try:
            file = TomlFile(self.path, advice, most_mib=32)
            if isinstance(version := file.data.get("schema"), int) and version > 1:
                advice = "Upgrade wheelfarm."
                raise InputError(f"{self.path}: schema: This lock is of the newer format {version}.")
            content = file.validate(LockFile)
            file.raise_problems()
        except InputError as error:
            raise InputError(f"{error.message}\n{advice}") from None
        self.sdist = content.sdist
        self.images = {(image.name, image.platform): image for image in content.images}
        self.requirements = {
            Wanted(entry.python, entry.platform, entry.glibc, tuple(entry.requires)): tuple(entry.wheels)
            for entry in content.requirements
        }
        self.machine_images = {image.key: image for image in content.machine_images}
        self._saved = self._content()
        return self

    def allow_change(self, what: str) -> None:
        if self.frozen:
            raise InputError(
                f"{self.path} does not pin {what}, and --locked forbids changing it.",
                "Run once without --locked, and commit the lock.",
            )

    def add_requirements(self, wanted: Wanted, wheels: Iterable[str]) -> None:
        with self._mutex:
            self.requirements.setdefault(wanted, tuple(wheels))

    def _content(self) -> dict[str, Any]:
        content: dict[str, Any] = {"schema": 1}
        if self.sdist:
            content["sdist"] = self.sdist.model_dump()
        content["requirements"] = [
            {**wanted._asdict(), "wheels": wheels} for wanted, wheels in sorted(self.requirements.items())
        ]
        content["images"] = [
            self.images[key].model_dump(exclude_defaults=True) for key in sorted(self.images)
        ]
        if self.machine_images:
            content["machine_images"] = [
                self.machine_images[key].model_dump(exclude_defaults=True)
                for key in sorted(self.machine_images)
            ]
        return content

    def save(self) -> bool:
        """Write the lock if it has changed, and say whether it had."""
        with self._mutex:
            content = self._content()
            if content == self._saved or self.frozen:
                return False
            import tomli_w

            write_atomically(self.path, (_HEADER + tomli_w.dumps(content)).encode())
            self._saved = content
            return True
