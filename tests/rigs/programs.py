"""Find the programs that a test needs, and run servers for as long as it needs them."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
RIGS = ROOT / ".rigs"


def program(name):
    """The program's path. Without it the test is skipped; `scripts/rigs` installs them all."""
    folders = [*map(str, sorted(RIGS.glob("*/bin"))), os.environ["PATH"], "/usr/sbin", "/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"{name} is not installed")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(argv, port, log, **options):
    """Run a server until the block ends. Its output goes to the file `log`."""
    with log.open("ab") as output:
        server = subprocess.Popen(argv, stdout=output, stderr=subprocess.STDOUT, **options)
    try:
        wait_until(lambda: server.poll() is not None or is_listening(port), f"{argv[0]} listens")
        assert server.poll() is None, log.read_text(errors="replace")
        yield server
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()
