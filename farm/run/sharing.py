"""An abi3 or pure wheel is built once, and tested on each Python."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from farm.files import chunks_of
from farm.plan.run_plan import CellPlan
from farm.store.records import Result
from farm.wheels.check import allows, fits

# Whatever looks at these variables may build another wheel for each Python, whatever the tags say.
_NAMING_THE_PYTHON = ("FARM_PYTHON", "FARM_CELL")


def names_the_python(settings: str) -> bool:
    return any(name in settings for name in _NAMING_THE_PYTHON)


def are_for_many_pythons(file_names: Iterable[str]) -> bool:
    tags = [name.split("-")[-3:-1] for name in file_names]
    return all(tag[1:] == ["abi3"] or (tag[1:] == ["none"] and tag[0].startswith("py")) for tag in tags)


@lru_cache(maxsize=4)
def reads_the_python(archive: Path) -> bool:
    with archive.open("rb") as stream:
        tail = b""
        for chunk in chunks_of(stream):
            text = tail + chunk
            if any(name.encode() in text for name in _NAMING_THE_PYTHON):
                return True
            tail = chunk[-16:]
    return False


def serves(result: Result, builder: CellPlan, other: CellPlan) -> bool:
    python, platform = other.values["python"], other.values["platform"]
    return (
        result.shareable
        and builder is not other
        and builder.kin == other.kin
        and all(fits(wheel.name, python, platform) for wheel in result.wheels)
        and all(allows(wanted, python) for wanted in result.requires_python)
    )
