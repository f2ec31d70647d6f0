"""`bazel REAL ARGUMENTS`: what `bazel` means inside a job. A failed cache costs only time."""

import os
import re
import subprocess
from contextlib import suppress
from typing import Dict, List, Tuple

from ..core.caches import Caches, CacheUnavailable
from ..core.log import say, show
from ..places import Places
from ..system import environment
from .options import write_bazelrc

_CACHE_EXITS = {34: "the cache failed", 39: "the cache lost blobs"}
# Bazel takes most faults of an HTTP cache for misses, and only warns.
_CACHE_WARNING = re.compile(rb"WARNING: (?:Reading from |Writing to )?Remote Cache:\s*(.*)")


def main(places: Places, arguments: List[str]) -> int:
    real, *rest = arguments
    # Bazel has a cache of its own, and would take our scripts for the compiler.
    folders = [folder for folder in os.environ["PATH"].split(os.pathsep) if folder != places.compilers]
    env = dict(os.environ, PATH=os.pathsep.join(folders))
    with suppress(OSError):
        # The image's python3 reads this, and would give one Python's outputs to actions that all share.
        os.remove(places.venv_note)
    if "--nohome_rc" in rest or env.get(environment.HOME) != os.path.normpath(places.home):
        rest.insert(0, f"--bazelrc={places.home}/.bazelrc")
    if os.isatty(2) and environment.CAN_REPLACE_PROCESS:
        return environment.hand_over([real, *rest], env)
    code, warning = _run([real, *rest], env)
    job, settings = places.read_job(), places.read_settings()
    fault = f"{_CACHE_EXITS[code]} (Bazel's exit code {code})" if code in _CACHE_EXITS else warning
    if not settings.cache or not fault:
        return code
    try:
        Caches(places, job, settings, say).failed(fault)
    except CacheUnavailable:
        return code
    if code not in _CACHE_EXITS:
        return code
    write_bazelrc(places, job, settings, None)
    return _run([real, *rest], env)[0]


def _run(argv: List[str], env: Dict[str, str]) -> Tuple[int, str]:
    warning = ""
    with subprocess.Popen(argv, env=env, stderr=subprocess.PIPE) as process:
        assert process.stderr
        for line in process.stderr:
            show(line, is_error=True)
            match = None if warning else _CACHE_WARNING.match(line)
            if match:
                why = match.group(1).decode("utf-8", "replace").strip()
                why = why if len(why) <= 300 else f"{why[:140]} [...] {why[-140:]}"
                warning = "Bazel could not use it: " + why
    return process.returncode if process.returncode >= 0 else 128 - process.returncode, warning
