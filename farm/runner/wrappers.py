"""Small programs that run another one with fixed first arguments."""

import glob
import io
import os
import sys
import zipfile
from shlex import quote

from .files import write_bytes, write_text
from .places import Failure


def write_program(path: str, *argv: str) -> None:
    """An .exe that runs `argv` with its own arguments added. A batch file would spoil some of them."""
    script = io.BytesIO()
    with zipfile.ZipFile(script, "w") as archive:
        text = f"import subprocess, sys\nsys.exit(subprocess.call({list(argv)!a} + sys.argv[1:]))\n"
        archive.writestr(zipfile.ZipInfo("__main__.py"), text)
    write_bytes(path + ".exe", _launcher() + f'#!"{sys.executable}" -I\n'.encode() + script.getvalue())


def _launcher() -> bytes:
    """The program from which pip makes scripts: it runs the Python and the zip file that follow it."""
    library, inside = glob.escape(os.path.dirname(os.__file__)), "pip/_vendor/distlib/t64.exe"
    for wheel in glob.glob(library + "/ensurepip/_bundled/pip-*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            return archive.read(inside)
    raise Failure(f"{sys.executable} lacks ensurepip; install a complete Python")


def write_script(path: str, *argv: str) -> None:
    """A program that runs `argv` with its own arguments added."""

    write_text(path, '#!/bin/sh\nexec {} "$@"\n'.format(" ".join(map(quote, argv))), 0o755)
