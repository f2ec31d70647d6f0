"""All checks of a build's wheels, with what the job itself has found out about them."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from farm.errors import CheckFailed
from farm.files import CHUNK
from farm.model.records import Flaw, Record
from farm.wheels.audit.binaries import binary_flaws
from farm.wheels.audit.metadata import identity_flaws, metadata_flaws, place_flaws


class Bundled(Record):
    """A library that repair copied into a wheel."""

    member: str
    package: str | None = None
    """The image's package that it is from."""


class Facts(Record):
    flaws: list[Flaw] = []
    bundled: list[Bundled] = []
    project_files: dict[str, str] = {}
    test_files_unread: bool = False


def read_facts(collected: Path) -> Facts:
    """The runner of a run that an older wheelfarm started writes none."""
    try:
        with (collected / "facts.json").open("rb") as stream:
            return Facts.model_validate_json(stream.read(8 * CHUNK))
    except FileNotFoundError:
        return Facts()
    except ValidationError:
        raise CheckFailed("the job's report on its wheels is damaged, so they cannot be audited") from None


def audit(wheels: Sequence[Path], python: str, facts: Facts, from_backend: bool) -> list[Flaw]:
    """`from_backend` says that the wheels are as the project's own backend made them."""
    bundled = {library.member for library in facts.bundled}
    flaws = [*facts.flaws, *identity_flaws(wheels, facts.project_files, from_backend)]
    for wheel in wheels:
        flaws += [*metadata_flaws(wheel, python), *place_flaws(wheel), *binary_flaws(wheel, bundled)]
    return list({str(flaw): flaw for flaw in flaws}.values())
