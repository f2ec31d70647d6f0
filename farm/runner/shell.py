"""`shell [COMMAND]`: prepare the job's source and environment, then hand over to a person."""

import os
import shutil
import subprocess
from typing import List

from . import windows
from .caches import Caches, CacheUnavailable
from .environment import prepare_folders, step_argv, step_environment
from .places import WINDOWS, Places, say
from .tunnel import await_tunnel


def main(places: Places, arguments: List[str]) -> int:
    os.umask(0o022)
    job, attempt = places.read("job"), places.read("attempt")
    await_tunnel(places)
    prepare_folders(places)
    env = step_environment(job, attempt)
    try:
        env.update(Caches(places, job, attempt).set_up(say), TERM=os.environ.get("TERM", "dumb"))
    except CacheUnavailable as error:
        say(str(error))
        return 3
    prepare, *others = job["steps"]
    if subprocess.call(step_argv(prepare, env), env=env, cwd=prepare["cwd"], stdin=subprocess.DEVNULL):
        return 1
    if not arguments and os.isatty(0):
        from shlex import quote

        for step in others:
            say("{}: {}".format(step["name"], step["shell"] or " ".join(map(quote, step["argv"]))))
    shell = env["COMSPEC"] if WINDOWS else shutil.which("bash", path=env["PATH"]) or "/bin/sh"
    env["PS1"] = env["FARM_CELL"] + ":$PWD$ "
    os.chdir(job["cwd"])
    argv = arguments or [shell]
    try:
        if WINDOWS:
            return subprocess.call(windows.located(argv, env), env=env)
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        say(f"{argv[0]}: {error.strerror or error}")
        return 127
