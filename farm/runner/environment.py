"""What a step starts with, whether the job or a person in a shell runs it."""

import os
import shutil
from typing import Any, Dict, List, Union

from . import windows
from .places import WINDOWS, Places
from .visual_studio import with_compiler


def prepare_folders(places: Places) -> None:
    for folder in (places.source, places.out, places.tests, places.home, places.scratch, places.reports):
        os.makedirs(folder, exist_ok=True)
    if WINDOWS:
        windows.make_profile(places)


def step_environment(job: Dict[str, Any], attempt: Dict[str, Any]) -> Dict[str, str]:
    cpus = str(attempt["cpus"])
    sizes = {"FARM_CPUS": cpus, "CMAKE_BUILD_PARALLEL_LEVEL": cpus, "MAX_JOBS": cpus}
    sizes["FARM_MEMORY"] = str(attempt["memory"] >> 20)
    env = {**sizes, **job["env"], **attempt["env"], **attempt["secrets"]}
    if not WINDOWS:
        return env
    # Tests go without the compiler's folders, whose DLLs users do not have.
    return windows.with_system(env) if job["wheels"] else with_compiler(windows.with_system(env))


def step_argv(step: Dict[str, Any], env: Dict[str, str]) -> Union[str, List[str]]:
    if WINDOWS:
        return windows.through_cmd(step["shell"]) if step["shell"] else windows.located(step["argv"], env)
    if not step["shell"]:
        return list(step["argv"])
    # A command that fails in the middle of a script or a pipeline must fail the step.
    bash = shutil.which("bash", path=env["PATH"])
    return [bash, "-e", "-o", "pipefail", "-c", step["shell"]] if bash else ["/bin/sh", "-ec", step["shell"]]
