"""All checks of a build's wheels."""

from collections.abc import Sequence
from pathlib import Path

from farm.model.records import Flaw
from farm.wheels.audit import Facts
from farm.wheels.audit.binaries import binary_flaws
from farm.wheels.audit.metadata import identity_flaws, metadata_flaws, place_flaws


def audit(wheels: Sequence[Path], python: str, facts: Facts, from_backend: bool) -> list[Flaw]:
    """`from_backend` says that the wheels are as the project's own backend made them."""
    bundled = {library.member for library in facts.bundled}
    flaws = [*facts.flaws, *identity_flaws(wheels, facts.project_files, from_backend)]
    for wheel in wheels:
        flaws += [*metadata_flaws(wheel, python), *place_flaws(wheel), *binary_flaws(wheel, bundled)]
    return list({str(flaw): flaw for flaw in flaws}.values())
