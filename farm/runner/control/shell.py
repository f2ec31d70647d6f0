"""`shell [COMMAND]`: prepare the job's source and environment, then hand over to a person."""

import os
import subprocess
from shlex import quote
from typing import List

from ..core.caches import Caches, CacheUnavailable
from ..core.execute import set_up
from ..core.log import say
from ..places import Places
from ..system import environment


def main(places: Places, arguments: List[str]) -> int:
    job, settings = places.read_job(), places.read_settings()
    env = set_up(places, job, settings)
    try:
        env.update(Caches(places, job, settings, say).set_up(), TERM=os.environ.get("TERM", "dumb"))
    except CacheUnavailable as error:
        say(str(error))
        return 3
    prepare, *others = job.steps
    argv = environment.step_argv(prepare, env)
    if subprocess.call(argv, env=env, cwd=prepare.cwd, stdin=subprocess.DEVNULL):
        return 1
    for step in others if not arguments and os.isatty(0) else ():
        say("{}: {}".format(step.name, step.shell or " ".join(map(quote, step.argv))))
    env["PS1"] = env["FARM_CELL"] + ":$PWD$ "
    os.chdir(job.cwd)
    command = arguments or [environment.shell(env)]
    try:
        return environment.hand_over(command, env)
    except OSError as error:
        say(f"{command[0]}: {error.strerror or error}")
        return 127
