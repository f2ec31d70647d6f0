"""Many cases in one run, as cells of tests/projects/tiny."""

import json

from tests.rigs.tiny import MAKE, script


def cases(farm, settings, rest="", **options):
    """One cell for each case, with its own override. Returns a function from a run to its cells by case."""
    for name, lines in settings.items():
        rest += f'\n[[overrides]]\nselect = "*-cpu-{name}-linux*"\n{lines}\n'
    script(farm, MAKE, rest, f"case = {json.dumps(list(settings))}", **options)
    return lambda ended: {cell["values"]["case"]: cell for cell in ended.json["cells"]}


def run_(*commands):
    return f"build.run = {json.dumps(commands)}"


def stages(cell):
    return [span["stage"] for span in cell["spans"]]
