"""What jobs need on Windows and nowhere else."""

import re

from farm.errors import InputError
from farm.recipes.context import Context

_ONLY_CHANGES_THE_SHELL = re.compile(r"(?i)(cd|chdir|pushd|set)\s[^&|]*")


def environment(context: Context) -> dict[str, str]:
    home, temporary = context.native(context.places.home), context.native(context.places.temporary)
    return {
        "USERPROFILE": home,
        "APPDATA": rf"{home}\AppData\Roaming",
        "LOCALAPPDATA": rf"{home}\AppData\Local",
        "TEMP": temporary,
        "TMP": temporary,
        # Logs are UTF-8, whatever the machine's code page.
        "PYTHONIOENCODING": "utf-8",
        # MSYS2 would take Bazel's //labels and the compiler's /options for paths.
        "MSYS_NO_PATHCONV": "1",
        "MSYS2_ARG_CONV_EXCL": "*",
        "GIT_CONFIG_PARAMETERS": "'core.autocrlf=false' 'core.longpaths=true'",
        # The compiler and the linker add these to their arguments, and then write digests in place of times.
        "_CL_": "/Brepro",
        "_LINK_": "/Brepro",
    }


def lines(command: str) -> list[str]:
    """cmd reports only the last line's exit code, so each line is a step of its own."""
    found = [line.strip() for line in re.sub(r"\^\r?\n", "", command).splitlines() if line.strip()]
    if futile := next(filter(_ONLY_CHANGES_THE_SHELL.fullmatch, found[:-1]), None):
        raise InputError(
            f"The line {futile!r} would have no effect, since on Windows each line has a shell of its own.",
            "Join it to the next with &&, or use env.",
        )
    return found
