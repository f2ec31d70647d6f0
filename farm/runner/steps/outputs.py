"""`outputs GLOB...`: collect further files of the build, besides its wheels."""

import glob
import os
import shutil
from typing import List

from ..places import Failure, Places


def main(places: Places, arguments: List[str]) -> int:
    """A glob is tried in the output folder, and then in the one in which commands run."""
    for pattern in arguments:
        for base in (places.out, os.getcwd()):
            found = glob.glob(os.path.join(glob.escape(base), pattern), recursive=True)
            files = sorted(filter(os.path.isfile, found))
            if files:
                break
        else:
            raise Failure(f"build.outputs: {pattern!r} matches no file")
        for path in files:
            target = os.path.join(places.collect, "outputs", os.path.relpath(path, base))
            os.makedirs(os.path.dirname(target), exist_ok=True)
            shutil.copyfile(path, target)
    return 0
