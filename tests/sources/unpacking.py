"""Look into a snapshot."""

import subprocess
import tempfile
from pathlib import Path


def unpack(snapshot):
    """The source as a build sees it."""
    folder = Path(tempfile.mkdtemp(dir=snapshot.archive().parents[2]))
    subprocess.run(["tar", "-xf", snapshot.archive(), "-C", folder], check=True)
    return folder
