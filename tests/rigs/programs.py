"""Find the programs that a test needs."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.rigs.tiers import need_real

ROOT = Path(__file__).resolve().parents[2]
RIGS = ROOT / ".rigs"
FARM = [sys.executable, "-P", "-m", "farm"]


def program(name):
    """The program's path. Without it the test is skipped; `scripts/rigs` installs them all."""
    need_real(name)
    folders = [*map(str, sorted(RIGS.glob("*/bin"))), os.environ["PATH"], "/usr/sbin", "/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"{name} is not installed")
