"""What a step needs on Linux."""

import errno
import os
import shutil
from shlex import quote
from typing import Dict, List, Sequence, Union

from ..places import write_text
from ..protocol import Step

HOME = "HOME"
BAZEL_FOLDER = "bazel"
FURTHER_FOLDERS: List[str] = []
CAN_REPLACE_PROCESS = True


def with_system(env: Dict[str, str]) -> Dict[str, str]:
    return env


def step_argv(step: Step, env: Dict[str, str]) -> Union[str, List[str]]:
    if not step.shell:
        return list(step.argv)
    # A command that fails in the middle of a script or a pipeline must fail the step.
    bash = shutil.which("bash", path=env["PATH"])
    return [bash, "-e", "-o", "pipefail", "-c", step.shell] if bash else ["/bin/sh", "-ec", step.shell]


def is_too_long(error: OSError) -> bool:
    return error.errno == errno.E2BIG


def shell(env: Dict[str, str]) -> str:
    return shutil.which("bash", path=env["PATH"]) or "/bin/sh"


def hand_over(argv: Sequence[str], env: Dict[str, str]) -> int:
    os.execvpe(argv[0], list(argv), env)


def write_program(path: str, *argv: str) -> None:
    """A program that runs `argv` with its own arguments added."""
    write_text(path, '#!/bin/sh\nexec {} "$@"\n'.format(" ".join(map(quote, argv))), 0o755)
