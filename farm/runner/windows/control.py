"""What `farm.runner.control` needs of Windows. Like that package, it is in no key."""

import msvcrt
import os
import subprocess
import sys
from contextlib import suppress
from typing import IO, Any, Callable, Dict, List

from .compilers import toolset, with_compiler

assert sys.platform == "win32"

HEADER_FOLDERS: List[str] = []
# The option would let two listen at once.
REUSE_ADDRESS = False
_NEW_GROUP_WITHOUT_WINDOW, _BREAK_AWAY = 0x200 | 0x8000000, 0x1000000


def lock(stream: IO[bytes]) -> None:
    msvcrt.locking(stream.fileno(), msvcrt.LK_NBLCK, 1)


def detach(argv: List[str], **options: Any) -> "subprocess.Popen[bytes]":
    try:
        # sshd ends all that is in a session's job object when the connection goes.
        return subprocess.Popen(argv, creationflags=_NEW_GROUP_WITHOUT_WINDOW | _BREAK_AWAY, **options)
    except PermissionError:
        return subprocess.Popen(argv, creationflags=_NEW_GROUP_WITHOUT_WINDOW, **options)


def is_ours(folder: str) -> bool:
    return True


def long_path(path: str) -> str:
    """This spelling reaches paths of any length."""
    return path if path.startswith("\\\\?\\") else "\\\\?\\" + os.path.abspath(path)


def system_versions(env: Dict[str, str], digest: Callable[[bytes], None]) -> Dict[str, str]:
    compiler = toolset(env)
    if not compiler:
        return {}
    program = rf"{compiler.folder}\Tools\MSVC\{compiler.version}\bin\Hostx64\x64\cl.exe"
    with suppress(OSError), open(program, "rb") as stream:
        digest(stream.read())
    kit = with_compiler(env).get("WINDOWSSDKVERSION", "")
    return {"msvc": compiler.version, "windows-sdk": kit.strip("\\")}
