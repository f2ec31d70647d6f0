"""The one folder in which a machine without containers runs jobs. Its fixed path keeps builds identical."""

import os
import shutil
import stat
import sys
import time
from contextlib import suppress
from typing import IO, Optional

from .places import Failure, Places

_LOCK = "wheelfarm.lock"


def try_lock(path: str) -> Optional[IO[bytes]]:
    """The lock lasts until the file is closed, or the process ends in any way."""
    stream = open(path, "ab")  # noqa: SIM115
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(stream.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        stream.close()
        return None
    return stream


def claim(root: str) -> str:
    """The path of the root's lock. The root gets emptied, so it must be the farm's own."""
    lock, advice = os.path.join(root, _LOCK), "name another folder in the image's machine.root"
    try:
        os.makedirs(root, 0o700, exist_ok=True)
        if sys.platform != "win32" and os.lstat(root).st_uid != os.getuid():
            raise Failure(f"{root} belongs to another user; {advice}")
        if os.listdir(root) and not os.path.exists(lock):
            raise Failure(f"{root} holds files that are not the farm's; move them, or {advice}")
        open(lock, "ab").close()
    except OSError as error:
        raise Failure(f"{root} cannot be used ({error.strerror}); allow that, or {advice}") from None
    return lock


def empty(places: Places) -> None:
    """Raises if anything stays, since the next job would see it."""
    kept = (_LOCK, os.path.basename(places.downloads))
    for pause in (0, 0.5, 2, 5, 10):
        # On Windows, a process that is ending or a virus scanner holds files for a while.
        time.sleep(pause)
        for name in set(os.listdir(places.root)).difference(kept):
            remove(os.path.join(places.root, name))
        left = sorted(set(os.listdir(places.root)).difference(kept))
        if not left:
            return
    raise OSError(f"{places.root}/{left[0]} cannot be removed")


def remove(path: str) -> None:
    if sys.platform == "win32" and not path.startswith("\\\\?\\"):
        # This spelling reaches paths of any length.
        path = "\\\\?\\" + os.path.abspath(path)
    with suppress(OSError):
        facts = os.lstat(path)
        # Bazel makes junctions, which lead out of the root as links do.
        is_link = stat.S_ISLNK(facts.st_mode) or getattr(facts, "st_file_attributes", 0) & 0x400
        if is_link or not stat.S_ISDIR(facts.st_mode):
            if sys.platform == "win32" and not is_link:
                os.chmod(path, stat.S_IWRITE)
            os.remove(path)
            return
        os.chmod(path, 0o700)
        for name in os.listdir(path):
            remove(os.path.join(path, name))
        os.rmdir(path)


def copy_into(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    shutil.copyfile(source, target)
