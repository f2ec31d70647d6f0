"""What `farm.runner.control` needs of Linux. Like that package, it is in no key."""

import fcntl
import os
import subprocess
import sys
from contextlib import suppress
from typing import IO, Any, Callable, Dict, List

assert sys.platform != "win32"

HEADER_FOLDERS = ["/usr/include"]
REUSE_ADDRESS = True


def lock(stream: IO[bytes]) -> None:
    fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)


def detach(argv: List[str], **options: Any) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(argv, start_new_session=True, **options)


def is_ours(folder: str) -> bool:
    return os.lstat(folder).st_uid == os.getuid()


def long_path(path: str) -> str:
    return path


def system_versions(env: Dict[str, str], digest: Callable[[bytes], None]) -> Dict[str, str]:
    with suppress(ValueError, OSError):
        return {"glibc": (os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2]}
    return {}
