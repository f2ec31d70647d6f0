"""`host OPERATION`: the machine's half of the host sandbox.

This copy of the runner lies in a spool, a folder of the attempt's own that is laid out as a root is. A
detached supervisor waits for the machine's real root, runs the job there and brings its results back.
"""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager, suppress
from typing import Any, Dict, Iterator, List

from . import host_root
from .files import write_text
from .follow import tail
from .places import Failure, Places

REPLY = "farm-reply "
_HEARTBEAT = 10
_NEW_GROUP_WITHOUT_WINDOW, _BREAK_AWAY = 0x200 | 0x8000000, 0x1000000


def main(spool: Places, arguments: List[str]) -> int:
    operation, *rest = arguments
    try:
        if operation == "supervise":
            _supervise(spool)
        elif operation == "shell":
            return _shell(spool)
        elif operation == "follow":
            _follow(spool, int(rest[0]))
        else:
            _reply(done={"check": _check, "start": _start, "files": _files, "stop": _stop}[operation](spool))
    except Failure as failure:
        _reply(refused=str(failure))
    return 0


def _reply(**content: Any) -> None:
    """One line of ASCII, which survives any login shell and whatever that prints itself."""
    sys.stdout.write("\n" + REPLY + json.dumps(content) + "\n")
    sys.stdout.flush()


def _check(spool: Places) -> None:
    from .bazelrc import tools_path
    from .survey import Survey

    job, orders = spool.read("job"), spool.read("host")
    host_root.claim(orders["root"])
    env = dict(job["env"], PATH=tools_path(Places(orders["root"]), job["env"]["PATH"]))
    # The root is another job's at present.
    os.makedirs(spool.scratch, exist_ok=True)
    env.update((name, spool.scratch) for name in ("HOME", "USERPROFILE", "TEMP", "TMP"))
    try:
        survey = Survey(env, [tool for tool in orders["wanted"] if tool not in ("python", "cuda", "glibc")])
    except OSError as error:
        raise Failure(str(error)) from None
    finally:
        host_root.remove(spool.scratch)
    differences = survey.differences(orders["wanted"])
    if differences:
        raise Failure("; ".join(differences))
    found = ", ".join(" ".join(pair) for pair in survey.versions.items())
    write_text(spool.log, f"farm: note: the machine has {found} (toolchain {survey.digest[:12]})\n")
    # Caches are kept apart by the job's image.
    job["image"] = hashlib.sha256((job["image"] + survey.digest).encode()).hexdigest()
    write_text(spool.job + "/surveyed.json", json.dumps(job))


def _start(spool: Places) -> None:
    """It may be repeated, as after a reply that was lost."""
    started = spool.job + "/started"
    if os.path.exists(started):
        return
    _check(spool)
    argv = [sys.executable, "-I", spool.runner, "host", "supervise"]
    nowhere = subprocess.DEVNULL
    options: Dict[str, Any] = {"stdin": nowhere, "stdout": nowhere, "stderr": nowhere, "cwd": os.sep}
    if sys.platform == "win32":
        try:
            # sshd ends all that is in a session's job object when the connection goes.
            process = subprocess.Popen(argv, creationflags=_NEW_GROUP_WITHOUT_WINDOW | _BREAK_AWAY, **options)
        except PermissionError:
            process = subprocess.Popen(argv, creationflags=_NEW_GROUP_WITHOUT_WINDOW, **options)
    else:
        process = subprocess.Popen(argv, start_new_session=True, **options)
    while process.poll() is None and not os.path.exists(started):
        time.sleep(0.02)


def _supervise(spool: Places) -> None:
    from .execute import Execution

    alive = None
    while not alive:
        alive = host_root.try_lock(spool.job + "/alive")
    with alive:
        if os.path.exists(spool.job + "/started"):
            return
        write_text(spool.job + "/started", "")
        result: Dict[str, Any] = {}
        try:
            with _turn(spool) as places:
                places.log = spool.log
                write_text(places.log_note, spool.log)
                execution = Execution(places, lambda: _is_stopped(spool))
                outcome = execution.run()
                execution.log.close()
                shutil.move(places.collect, spool.collect)
                result = outcome
        except (OSError, Failure) as error:
            result = result or {"status": "error", "reason": str(error)}
        except Exception:
            result = result or {"status": "error", "reason": traceback.format_exc()}
        write_text(spool.result, json.dumps(result))


@contextmanager
def _turn(spool: Places) -> Iterator[Places]:
    """Have the machine's root, with nothing in it but this job."""
    orders = spool.read("host")
    places, path = Places(orders["root"]), host_root.claim(orders["root"])
    lock = host_root.try_lock(path)
    if not lock:
        with open(spool.log, "ab") as log:
            log.write(f"farm: waiting for another job to leave {places.root}\n".encode())
    while not lock:
        if _is_stopped(spool):
            raise Failure("stopped")
        time.sleep(0.2)
        lock = host_root.try_lock(path)
    with lock:
        os.umask(0o022)
        host_root.empty(places)
        try:
            for name in orders["inputs"]:
                host_root.copy_into(f"{os.path.dirname(spool.root)}/in/{name}", f"{places.inputs}/{name}")
            for name in orders["files"]:
                source = "surveyed.json" if name == "job.json" else name
                host_root.copy_into(f"{spool.job}/{source}", f"{places.job}/{name}")
            os.makedirs(places.collect)
            yield places
        finally:
            with suppress(OSError):
                host_root.empty(places)


def _is_stopped(spool: Places) -> bool:
    return os.path.exists(spool.job + "/stop") or not os.path.exists(spool.runner)


def _is_alive(spool: Places) -> bool:
    try:
        lock = host_root.try_lock(spool.job + "/alive")
    except OSError:
        return False
    if lock:
        lock.close()
    return not lock


def _follow(spool: Places, offset: int) -> None:
    def has_ended() -> bool:
        return os.path.exists(spool.result) or _is_stopped(spool) or not _is_alive(spool)

    spoke = time.monotonic()
    with open(spool.log, "rb", buffering=0) as log:
        for chunk in tail(log, offset, has_ended):
            # Only by writing does this process learn that nobody listens any more.
            if chunk or time.monotonic() > spoke + _HEARTBEAT:
                _reply(log=base64.b64encode(chunk).decode())
                spoke = time.monotonic()
    _reply(done=None)


def _files(spool: Places) -> List[str]:
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(spool.collect) for name in names]
    plain = [path for path in paths if os.path.isfile(path) and not os.path.islink(path)]
    return [os.path.relpath(path, spool.collect).replace(os.sep, "/") for path in plain]


def _stop(spool: Places) -> None:
    open(spool.job + "/stop", "wb").close()
    while _is_alive(spool):
        time.sleep(0.05)
    # Only the machine itself can remove all that a job may have left here.
    host_root.remove(spool.collect)


def _shell(spool: Places) -> int:
    from .execute import Processes

    processes = Processes(1, None)
    with _turn(spool) as places:
        try:
            command = spool.read("host")["command"]
            return subprocess.call([sys.executable, "-I", places.runner, "shell", *command])
        finally:
            processes.kill()
