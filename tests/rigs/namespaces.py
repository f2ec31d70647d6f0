"""Linux namespaces, for machines of our own and for tests that must reach nothing else. They need root."""

import atexit
import ctypes
import os
import secrets
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.rigs.programs import program
from tests.rigs.tiers import need_real

_NETWORK = 0x40000000


def need_root():
    need_real("root")
    if os.geteuid():
        pytest.skip("namespaces need root")


def ip(*arguments, check=True):
    return subprocess.run([program("ip"), *arguments], capture_output=True, check=check).returncode == 0


def first_process(argv, **options):
    """Start a machine. The command says `ready` and waits on its input, so it cannot outlive the tests."""
    unshare = [program("unshare"), "--net", "--mount", "--uts", "--pid", "--kill-child", "--mount-proc"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([*unshare, *argv], start_new_session=True, **pipes, **options)
    assert process.stdout.readline() == b"ready\n", process.communicate()
    return process


def _address_pairs():
    """Each process claims blocks by routing them nowhere, so a dead stand-in's packets never leave either."""
    for _ in range(1000):
        block = f"10.213.{secrets.randbelow(256)}"
        if ip("route", "add", "unreachable", f"{block}.0/24", check=False):
            # The route goes when this process does, however that happens.
            script = f"read -r _; {program('ip')} route del unreachable {block}.0/24"
            keeper = subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, start_new_session=True)
            atexit.register(keeper.communicate)
            yield from ((f"{block}.{n + 1}", f"{block}.{n + 2}") for n in range(0, 256, 4))


_PAIRS, _PAIRS_LOCK = _address_pairs(), threading.Lock()


def address_pair():
    """Two unused addresses, for the ends of a veth pair."""
    with _PAIRS_LOCK:
        return next(_PAIRS)


@contextmanager
def no_way_out():
    """This thread, and all that it starts, has a loopback of its own and no route to anywhere."""
    need_root()
    with Path("/proc/thread-self/ns/net").open() as outside, pytest.MonkeyPatch.context() as patch:
        _libc("unshare", _NETWORK)
        try:
            patch.setattr(f"{__name__}._PAIRS", ((f"10.214.{n}.1", f"10.214.{n}.2") for n in range(256)))
            ip("link", "set", "lo", "up")
            yield
        finally:
            _libc("setns", outside.fileno(), _NETWORK)


def socket_in(pid):
    """A socket in that process's network namespace. It stays there, whichever thread uses it."""

    def make():
        with Path(f"/proc/{pid}/ns/net").open() as namespace:
            _libc("setns", namespace.fileno(), _NETWORK)
        return socket.socket()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


def _libc(function, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), function)
