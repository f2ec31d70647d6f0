"""`gates.modules`: the compiled modules that a cell's wheels must hold."""

import re
from pathlib import Path

from farm.model.plan import CellPlan
from farm.model.records import Flaw
from farm.model.tags import python_tag
from farm.wheels.changes.compare import listing
from farm.wheels.changes.contents import read_contents
from farm.wheels.changes.names import Wheel


def check_modules(cell: CellPlan, paths: list[Path]) -> list[Flaw]:
    """Wheels of several projects are installed together, so one of the projects must have each module.

    Wheels of one project are alternatives, so each must have it, apart from a pure fallback.
    """
    projects: dict[str, dict[Wheel, set[str]]] = {}
    for path in paths:
        wheel, extensions = (
            Wheel.named(path.name, str(path)),
            read_contents(path, "Mend the build.").extensions,
        )
        held = {name for file, name in extensions.items() if _loads(file, cell)}
        projects.setdefault(wheel.project, {})[wheel] = held
    choices = [{w: held for w, held in each.items() if not w.is_pure} or each for each in projects.values()]
    found = {name for each in choices for name in set.intersection(*each.values())}
    if not (lacking := set(list[str](cell.gates.modules)) - found):
        return []
    at_fault = {wheel.name: held for each in choices for wheel, held in each.items() if lacking - held}
    others = listing({name for held in at_fault.values() for name in held}) or "none"
    text = f"no compiled module {listing(lacking)} in {listing(at_fault)} (compiled modules there: {others})"
    return [Flaw(check="modules", text=f"gates.modules: {text}", fails=True)]


def _loads(file: str, cell: CellPlan) -> bool:
    """A file for another system or another Python is no module to this cell."""
    built_for = re.search(r"\.(?:cpython-|cp)(3\d+t?)m?(-[\w-]+)?\.\w+$", file)
    is_for_system = file.endswith(".pyd") == cell.values["platform"].startswith("win")
    return is_for_system and (not built_for or f"cp{built_for[1]}" == python_tag(cell.values["python"]))
