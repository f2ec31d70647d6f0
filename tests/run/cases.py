"""Small matrices for tests/projects/tiny."""

import json
import os
from pathlib import Path

import psutil

from farm.images.engine import local_engine

MAKE = "python make_wheel.py"


def script(farm, run=MAKE, rest="", **options):
    return farm.use("tiny").matrix(f'[build]\nrecipe = "script"\nrun = {json.dumps(run)}\n{rest}', **options)


def cases(farm, settings, rest="", **options):
    """One cell for each case, with its own override. Returns a function from a run to its cells by case."""
    text = f'case = {json.dumps(list(settings))}\n[build]\nrecipe = "script"\nrun = "{MAKE}"\n{rest}\n'
    for name, lines in settings.items():
        text += f'[[overrides]]\nselect = "*-cpu-{name}-linux*"\n{lines}\n'
    farm.use("tiny").matrix(text, **options)
    return lambda ended: {cell["values"]["case"]: cell for cell in ended.json["cells"]}


def run_(*commands):
    return f"build.run = {json.dumps(commands)}"


def left_behind(farm, run):
    """The run's containers, volumes, processes and work folders."""
    found = [path.name for path in farm.home.glob("work/*")]
    for process in psutil.process_iter(["cmdline"]):
        if process.pid != os.getpid() and any(
            str(Path(farm.home, "work")) in a for a in process.info["cmdline"] or ()
        ):
            found.append(process.pid)
    if client := local_engine():
        ours = {"label": f"wheelfarm-run={run}"}
        found += client.api.containers(all=True, filters=ours) + (
            client.api.volumes(filters=ours)["Volumes"] or []
        )
        client.close()
    return found
