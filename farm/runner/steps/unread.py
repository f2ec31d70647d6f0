"""Whether a build has left the tests' files alone, so that an edit to those cannot change its wheels.

Unpacking gives a file the same time of last reading and writing, and the first read changes that.
"""

import json
import os
from typing import Dict, List

from ..places import Places, read_text, write_text

_NOTE = "/test-files.json"


def main(places: Places, arguments: List[str]) -> int:
    """`unread PATH...`: note the state of these files, before the build."""
    # Git's index tells of edits to them.
    tops = [os.path.join(places.source, path) for path in (*arguments, ".git/index")]
    below = [
        os.path.join(folder, name) for top in tops for folder, _, names in os.walk(top) for name in names
    ]
    files = [path for path in tops + below if os.path.isfile(path) and not os.path.islink(path)]
    write_text(places.job + _NOTE, json.dumps(_states(files)))
    return 0


def are_unread(places: Places) -> bool:
    try:
        before = json.loads(read_text(places.job + _NOTE))
        if _states(list(before)) != before:
            return False
        # Not every file system keeps such times.
        sample = max(before, key=os.path.getsize)
        with open(sample, "rb") as stream:
            stream.read(1)
        return bool(_states([sample])[sample] != before[sample])
    except (OSError, ValueError):
        return False


def _states(files: List[str]) -> Dict[str, List[int]]:
    return {path: [s.st_atime_ns, s.st_ctime_ns, s.st_ino] for path, s in zip(files, map(os.stat, files))}
