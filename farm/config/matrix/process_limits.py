"""Refuse variables and commands that are too long for the system to start a process with."""

import json
from collections.abc import Callable, Iterator

from farm.config.matrix.tables import Stage

# Linux takes 128 KiB for one argument or variable, with its closing NUL, and usually 2 MiB for all.
LONGEST_STRING = (128 << 10) - 1
MOST_IN_ALL = 2 << 20
LONGEST_CMD_LINE = 8191
# The NUL, and the pointer to the string.
_OVERHEAD = 9
_COMMANDS = ("before", "run", "gpu")
_ARGUMENTS = ("flags", "targets", "canary", "outputs", "files", "system_libraries")
_TO_A_FILE = "Put it in a file of the source."


def check_lengths(stage: Stage, platform: str, complain: Callable[[str, str], None]) -> None:
    """`complain` takes the setting and the problem."""
    for setting, problem in (_on_windows if platform.startswith("win") else _on_linux)(stage):
        complain(setting, problem)


def _listed(stage: Stage, setting: str) -> list[str]:
    value = vars(stage).get(setting)
    return value if isinstance(value, list) else []


def _on_windows(stage: Stage) -> Iterator[tuple[str, str]]:
    for setting in _COMMANDS:
        lines = (line.strip() for command in _listed(stage, setting) for line in command.splitlines())
        if (longest := max(map(len, lines), default=0)) > LONGEST_CMD_LINE:
            problem = f"A line has {longest:,} characters, and cmd takes {LONGEST_CMD_LINE:,}."
            yield setting, f"{problem} {_TO_A_FILE}"


def _on_linux(stage: Stage) -> Iterator[tuple[str, str]]:
    variables = {name: len(f"{name}={value}".encode()) for name, value in stage.env.items()}
    strings = [("env", f"The variable {name}, with its name,", size) for name, size in variables.items()]
    beside_env = {}
    for setting in (*_COMMANDS, *_ARGUMENTS):
        if not (items := _listed(stage, setting)):
            continue
        sizes = [len(item.encode()) for item in items]
        if setting in _COMMANDS:
            strings.append((setting, "A command", max(sizes)))
            beside_env[setting] = max(sizes)
            continue
        # The runner gets these as one argument.
        if setting == "system_libraries" or (setting == "flags" and vars(stage)["recipe"] == "pep517"):
            strings.append((setting, "This list", len(json.dumps(items))))
        else:
            strings.append((setting, "An item", max(sizes)))
        beside_env[setting] = sum(sizes) + _OVERHEAD * len(sizes)

    for setting, what, size in strings:
        if size > LONGEST_STRING:
            yield setting, f"{what} has {size:,} bytes, and Linux takes {LONGEST_STRING:,}. {_TO_A_FILE}"
    env = sum(variables.values()) + _OVERHEAD * len(variables)
    beside, size = max(beside_env.items(), key=lambda item: item[1], default=("env", 0))
    if env + size > MOST_IN_ALL:
        yield (
            "env" if env > size else beside,
            f"The variables and a command have {env + size:,} bytes together, and Linux takes "
            f"{MOST_IN_ALL:,}. Put the longest in files of the source.",
        )
