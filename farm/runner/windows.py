"""What a step needs on Windows: the system's variables, its shell and a user's folders."""

import os
from typing import Dict, List

from .places import Places

# Programs fail in obscure ways without these.
_OF_THE_SYSTEM = (
    "ALLUSERSPROFILE COMMONPROGRAMFILES COMMONPROGRAMFILES(X86) COMSPEC NUMBER_OF_PROCESSORS OS PATHEXT "
    "PROCESSOR_ARCHITECTURE PROGRAMDATA PROGRAMFILES PROGRAMFILES(X86) PROGRAMW6432 SYSTEMDRIVE SYSTEMROOT "
    "USERNAME WINDIR"
)


def with_system(env: Dict[str, str]) -> Dict[str, str]:
    """Windows ignores the case of names, so they are all made upper case, and the last wins."""
    system = {name: os.environ[name] for name in _OF_THE_SYSTEM.split() if name in os.environ}
    return {**system, **{name.upper(): value for name, value in env.items()}}


def through_cmd(command: str) -> str:
    """With /s, cmd takes off the outer quotes and leaves all between them as it is."""
    return '"{}" /d /s /c "{}"'.format(os.environ["COMSPEC"], command)


def located(argv: List[str], env: Dict[str, str]) -> List[str]:
    """Windows would look beside the runner's own Python first, and then on the runner's PATH."""
    if os.path.dirname(argv[0]):
        return [os.path.normpath(argv[0]), *argv[1:]]
    for folder in filter(None, env["PATH"].split(";")):
        for extension in ("",) if os.path.splitext(argv[0])[1] else (".exe", ".bat", ".cmd"):
            if os.path.isfile(os.path.join(folder, argv[0] + extension)):
                return [os.path.join(folder, argv[0] + extension), *argv[1:]]
    raise FileNotFoundError(f"{argv[0]} is not on the PATH")


def make_profile(places: Places) -> None:
    for folder in ("/AppData/Local", "/AppData/Roaming"):
        os.makedirs(places.home + folder, exist_ok=True)
    os.makedirs(places.temporary, exist_ok=True)
