"""Set up the checkout's own environment from the pinned requirements. Needs only the standard library."""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = BIN / ("python.exe" if os.name == "nt" else "python")


def set_up(group: str, *, with_uv: bool = False) -> None:
    """Install `requirements/GROUP.txt` and the checkout itself, unless that has been done.

    uv is several times as quick as pip, but knows nothing of pip's settings, such as a company's index.
    """
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"wheelfarm needs Python 3.11 or newer, and python3 is {sys.version.split()[0]}.")
    # Only what is used gets compiled, on first use. Unsaved, that would double every command's start.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    pins = ROOT / "requirements" / f"{group}.txt"
    wanted = hashlib.sha256(pins.read_bytes() + os.fsencode(ROOT)).hexdigest()
    stamp = VENV / f"{group}.installed"

    def is_done() -> bool:
        return PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted

    if is_done():
        return
    with pins.with_name("run.txt").open("rb") as turn:
        if os.name != "nt":
            import fcntl

            # Two first commands at once would empty each other's environment.
            fcntl.flock(turn, fcntl.LOCK_EX)
        if not is_done():
            _install(pins, with_uv)
            stamp.write_text(wanted)


def _install(pins: Path, with_uv: bool) -> None:
    print(f"Setting up {VENV} (once)", file=sys.stderr)
    if not PYTHON.exists():
        _run([sys.executable, "-m", "venv", "--clear", "--without-pip", VENV])
    install = ["install", "--quiet", "--require-hashes", "--no-deps", "--no-compile", "-r"]
    if with_uv:
        only_uv = VENV / "uv.txt"
        only_uv.write_text(re.search(r"^uv==(.*\\\n)*.*", pins.read_text(), re.MULTILINE)[0])
        _run([*_pip(), *install, only_uv])
        _run([BIN / "uv", "--system-certs", "pip", *install, pins, "--python", PYTHON])
    else:
        _run([*_pip(), *install, pins])
    site_packages = next(VENV.glob("[lL]ib/**/site-packages"))
    (site_packages / "wheelfarm.pth").write_text(f"{ROOT}\n", encoding="utf-8")


def _pip() -> list:
    """The system's pip where it can install into another environment, or else one of our own."""
    for command in ([sys.executable, "-m", "pip", "--python", PYTHON], [PYTHON, "-m", "pip"]):
        if subprocess.run([*command, "--version"], capture_output=True).returncode == 0:
            return [*command, "--disable-pip-version-check"]
    if subprocess.run([PYTHON, "-m", "ensurepip"], capture_output=True).returncode != 0:
        sys.exit("This Python has neither pip nor ensurepip. On Debian or Ubuntu: apt install python3-venv")
    return [PYTHON, "-m", "pip", "--disable-pip-version-check"]


def _run(command: list) -> None:
    # Standard output belongs to the command that follows, which may print JSON there.
    if subprocess.run(command, stdout=sys.stderr).returncode != 0:
        print("The set-up failed; see the lines above, then run the command again.", file=sys.stderr)
        sys.exit(3)
