"""What a step starts with, whether the job or a person in a shell runs it."""

import os
import shutil
from typing import Any, Dict, List

from .places import Places


def prepare_folders(places: Places) -> None:
    for folder in (places.source, places.out, places.tests, places.home, places.scratch, places.reports):
        os.makedirs(folder, exist_ok=True)


def step_environment(job: Dict[str, Any], attempt: Dict[str, Any]) -> Dict[str, str]:
    cpus = str(attempt["cpus"])
    sizes = {"FARM_CPUS": cpus, "CMAKE_BUILD_PARALLEL_LEVEL": cpus, "MAX_JOBS": cpus}
    sizes["FARM_MEMORY"] = str(attempt["memory"] >> 20)
    return {**sizes, **job["env"], **attempt["env"], **attempt["secrets"]}


def step_argv(step: Dict[str, Any], env: Dict[str, str]) -> List[str]:
    if not step["shell"]:
        return list(step["argv"])
    # A command that fails in the middle of a script or a pipeline must fail the step.
    bash = shutil.which("bash", path=env["PATH"])
    return [bash, "-e", "-o", "pipefail", "-c", step["shell"]] if bash else ["/bin/sh", "-ec", step["shell"]]
