"""`bazel REAL ARGUMENTS`: what `bazel` means inside a job. A failed cache costs only time."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from typing import Dict, List, Tuple

from .caches import mark_cache_failed
from .places import WINDOWS, Places, say

_CACHE_EXITS = {34: "the cache failed", 39: "the cache lost blobs"}
# Bazel takes most faults of an HTTP cache for misses, and only warns.
_CACHE_WARNING = re.compile(rb"WARNING: (?:Reading from |Writing to )?Remote Cache:\s*(.*)")


def main(places: Places, arguments: List[str]) -> int:
    real, *rest = arguments
    # Bazel has a cache of its own, and would take our scripts for the compiler.
    folders = [folder for folder in os.environ["PATH"].split(os.pathsep) if folder != places.compilers]
    env = dict(os.environ, PATH=os.pathsep.join(folders))
    home = env.get("USERPROFILE" if WINDOWS else "HOME")
    with suppress(OSError):
        # The image's python3 reads this, and would give one Python's outputs to actions that all share.
        os.remove(places.venv_note)
    if "--nohome_rc" in rest or home != os.path.normpath(places.home):
        rest.insert(0, f"--bazelrc={places.home}/.bazelrc")
    if os.isatty(2) and not WINDOWS:
        os.execve(real, [real, *rest], env)
    code, warning = _run([real, *rest], env)
    cache = places.read("attempt")["cache"]
    fault = f"{_CACHE_EXITS[code]} (Bazel's exit code {code})" if code in _CACHE_EXITS else warning
    if not cache or not fault:
        return code
    mark_cache_failed(places, fault)
    if cache["required"]:
        return code
    say("went on without the cache: " + fault)
    if code not in _CACHE_EXITS:
        return code
    from .bazelrc import write_bazelrc

    write_bazelrc(places, places.read("job"), places.read("attempt"), None)
    return _run([real, *rest], env)[0]


def _run(argv: List[str], env: Dict[str, str]) -> Tuple[int, str]:
    warning = ""
    with subprocess.Popen(argv, env=env, stderr=subprocess.PIPE) as process:
        assert process.stderr
        for line in process.stderr:
            sys.stderr.buffer.write(line)
            sys.stderr.buffer.flush()
            match = None if warning else _CACHE_WARNING.match(line)
            if match:
                why = match.group(1).decode("utf-8", "replace").strip()
                why = why if len(why) <= 300 else f"{why[:140]} [...] {why[-140:]}"
                warning = "Bazel could not use it: " + why
    return process.returncode if process.returncode >= 0 else 128 - process.returncode, warning
