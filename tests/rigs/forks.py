"""Start `farm` as a fork of a process that has imported it, which spares each command a second.

A fork has its own arguments, environment, folder, streams, signals and exit code. It shares the
interpreter's settings and the seed of `hash` with the other forks.
"""

import atexit
import ctypes
import gc
import os
import pickle
import pkgutil
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

_OPTIONS = {"cwd", "env", "errors", "start_new_session", "stderr", "stdin", "stdout", "text"}
_READ_AT_START = re.compile(r"PYTHON.*|LANG|LC_.*|TZ|LD_.*")
# Programs of their own, and modules whose libraries take long to import and serve few tests.
_NOT_PRELOADED = re.compile(r"\b(__main__|runner\.\w+|worker|application|ec2|gce|gcs|s3|kubernetes|pod)\b")
_LIBRARIES = ("docker", "platformdirs", "requests", "rich.console", "rich.table")
_NETWORK = Path("/proc/thread-self/ns/net")
_STARTING = threading.Lock()


def _settings(env):
    return {name: value for name, value in env.items() if _READ_AT_START.fullmatch(name)}


_SETTINGS = _settings(os.environ)


def can_fork(options):
    """Whether a fork can do what these options of `Popen` ask for."""
    is_same_interpreter = _settings(options["env"]) == _SETTINGS
    return sys.platform == "linux" and options.keys() <= _OPTIONS and is_same_interpreter


@cache
def _server():
    near, far = socket.socketpair()
    with far:
        argv = [sys.executable, "-P", __file__, str(far.fileno())]
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        process = subprocess.Popen(argv, pass_fds=[far.fileno()], cwd="/", **quiet)
    atexit.register(process.wait)
    atexit.register(near.close)
    return near


class Fork(subprocess.Popen):
    """`farm` with these arguments. `prelude` is Python code that runs before it."""

    def __init__(self, arguments, prelude, *, cwd, env, start_new_session=False, **options):
        env = {name: os.fspath(value) for name, value in env.items()}
        self._request = (arguments, prelude, Path(cwd).absolute(), env, start_new_session)
        super().__init__(["farm", *arguments], **options)

    def _execute_child(self, *arguments):
        """`Popen` has made the pipes, and goes on to serve them."""
        pipes = stdin, _, _, stdout, _, stderr = arguments[10:16]
        streams = [own if given == -1 else given for own, given in enumerate([stdin, stdout, stderr])]
        near, far = socket.socketpair()
        with near, far, _NETWORK.open() as network, _STARTING:
            socket.send_fds(_server(), [b"."], [*streams, far.fileno(), network.fileno()])
            far.close()
            near.sendall(pickle.dumps(self._request))
            self.pid = _receive_number(near)
            self._ending = near.dup()
        self._close_pipe_fds(*pipes)

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._ending], [], [], timeout and max(timeout, 0))[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._ending:
                self.returncode = _receive_number(self._ending)
        return self.returncode


def _send_number(line, number):
    with suppress(BrokenPipeError):
        line.sendall(number.to_bytes(4, signed=True))


def _receive_number(line):
    data = line.recv(4, socket.MSG_WAITALL)
    assert data, "the process that forks commands has ended"
    return int.from_bytes(data, signed=True)


def _preload():
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"

    def load(name):
        # A command that needs a broken module shows the error itself.
        with suppress(Exception):
            for found in pkgutil.iter_modules(getattr(import_module(name), "__path__", []), f"{name}."):
                if not _NOT_PRELOADED.search(found.name):
                    load(found.name)

    load("farm")
    for name in _LIBRARIES:
        import_module(name)
    models = [import_module("pydantic").BaseModel]
    for model in models:
        models += model.__subclasses__()
        if model.__module__.startswith("farm."):
            model.model_rebuild(raise_errors=False)


def _serve(requests):
    """Fork for each request. Returns in the fork, with the request and its descriptors."""
    running = {}
    while True:
        for ready in select.select([requests, *running], [], [])[0]:
            if ready is not requests:
                pid, line = running.pop(ready)
                os.close(ready)
                with line:
                    _send_number(line, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                continue
            if not (descriptors := socket.recv_fds(requests, 1, 5)[1]):
                os._exit(0)
            *streams, descriptor, network = descriptors
            line = socket.socket(fileno=descriptor)
            with line.makefile("rb") as reader:
                request = pickle.load(reader)
            if not (pid := os.fork()):
                for each in (requests, line, *(other for _, other in running.values())):
                    each.close()
                return request, streams, network
            running[os.pidfd_open(pid)] = pid, line
            _send_number(line, pid)
            for each in (*streams, network):
                os.close(each)


def _become(request, streams, network):
    arguments, prelude, cwd, env, is_new_session = request
    # A test that has shut itself off from the network must shut its commands off too.
    if os.fstat(network).st_ino != _NETWORK.stat().st_ino and ctypes.CDLL(None).setns(network, 0):
        sys.exit("cannot enter the test's network namespace")
    if is_new_session:
        os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.closerange(3, 1 << 16)
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        old = getattr(sys, name)
        new = open(number, old.mode, encoding=old.encoding, errors=old.errors, closefd=False)  # noqa: SIM115
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.argv = ["farm", *arguments]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    exec(prelude, {"__name__": "__main__"})
    import_module("farm.cli").main()


def _main():
    code = 1

    @atexit.register
    def leave():
        """The last handler to run. Taking the modules apart would cost more than most commands."""
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()
    _preload()
    gc.freeze()
    gc.enable()
    try:
        _become(*_serve(socket.socket(fileno=int(sys.argv[1]))))
        code = 0
    except SystemExit as ended:
        code = 1 if isinstance(ended.code, str) else ended.code or 0
        raise


if __name__ == "__main__":
    _main()
