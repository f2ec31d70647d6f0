"""The tiers' guard, and forked commands."""

import os
import shutil
import signal
import subprocess

import pytest

from farm.home import farm_images
from farm.images.oci.engine import local_engine
from tests.rigs.namespaces import no_way_out
from tests.rigs.programs import program

SHOW = """
import os, sys
print(os.getcwd(), os.environ["WORD"], sys.argv[1:], sys.stdin.read(), os.getsid(0) == os.getpid())
print("aside", file=sys.stderr)
sys.exit(7)
"""


def test_an_unmarked_test_finds_only_python():
    assert shutil.which("sh") is None
    assert local_engine() is None
    assert "farm-tests-" in str(farm_images())
    with pytest.raises(pytest.fail.Exception, match="Mark it"):
        program("sh")


def test_a_fixture_marks_its_tests(real, request):
    assert request.node.get_closest_marker("real")
    assert shutil.which("sh")


@pytest.mark.parametrize("fresh", [False, True])
def test_a_fork_is_started_and_ended_as_a_new_process_is(farm, fresh):
    options = {"env": {"WORD": "hello"}, "stdin": subprocess.PIPE, "start_new_session": True}
    ended = farm.wait(farm.start("a b", altered_by=SHOW, fresh=fresh, **options), 7, "typed")
    assert (ended.out, ended.err) == (f"{farm.project} hello ['a b'] typed True\n", "aside\n")

    waiting = farm.start(altered_by="input()", fresh=fresh, stdin=subprocess.PIPE)
    assert waiting.poll() is None
    waiting.kill()
    farm.wait(waiting, -signal.SIGKILL)


@pytest.mark.real
def test_a_fork_has_the_network_of_its_test(farm):
    path = "/proc/thread-self/ns/net"

    def network():
        return farm(altered_by=f"import os, sys; print(os.stat({path!r}).st_ino); sys.exit()").out

    outside = network()
    with no_way_out():
        assert network() == f"{os.stat(path).st_ino}\n" != outside  # noqa: PTH116
