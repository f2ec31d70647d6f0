"""Runs over SSH while the network, the engine, the host or the controller fails."""

import re
import signal
from contextlib import contextmanager

import pytest

from tests.rigs.tiny import MAKE, in_tiny_image
from tests.rigs.waiting import wait_until

pytestmark = pytest.mark.real

# It counts until the test lets it go, and then asks the embedded cache whether it is there.
BUILD = """
import itertools, json, os, time, urllib.error, urllib.request

for count in itertools.count():
    print("count", count, "on", "x" * 200)
    if os.path.exists("/farm/downloads/go"):
        break
    time.sleep(0.02)
print("counted to", count)
url = json.load(open("/farm/job/attempt.json"))["cache"]["bazel"]["url"]
for _ in range(600):
    try:
        urllib.request.urlopen(url + "/ac/" + 64 * "0", timeout=2)
    except urllib.error.HTTPError:
        print("the cache answers")
        break
    except OSError:
        time.sleep(0.2)
"""


@pytest.fixture
def farm(farm):
    farm.write("count.py", BUILD)
    return in_tiny_image(farm, ["python count.py", MAKE])


@pytest.fixture
def machine(farm, rack, tiny_disk):
    """The pool's only one."""
    (only,) = rack.add(disk=tiny_disk)
    farm.write("config.toml", rack.table())
    return only


@contextmanager
def building(farm, *arguments):
    with farm.start_until("count 3 ", *arguments) as controller:
        try:
            yield controller
        finally:
            controller.kill()


def job_on(machine):
    return machine.run("docker ps --quiet").strip()


def assert_whole(log):
    last = int(re.search(r"counted to (\d+)", log)[1])
    counts = "".join(f"count {n} on {'x' * 200}\n" for n in range(last + 1))
    assert f"$ python count.py\n{counts}counted to {last}\nthe cache answers\n" in log
    assert log.count("==> prepare") == 1


@pytest.mark.parametrize("settings", ["ServerAliveInterval 1", pytest.param("", marks=pytest.mark.long)])
def test_a_network_cut(farm, rack, machine, settings):
    """With no settings, the cut lasts 30 seconds."""
    rack.ssh_config.write_text(settings)
    with building(farm) as controller:
        logins = machine.logins()
        machine.cut_network()
        machine.outlast_a_reconnection()
        machine.restore_network()
        wait_until(lambda: machine.logins() > logins, "the controller connects again")
        machine.let_go()
        assert farm.wait(controller).cell["attempts"] == 1
    assert_whole(farm.log())
    assert rack.is_clean()


def test_a_job_that_ends_during_a_cut_loses_no_output(farm, rack, machine):
    rack.ssh_config.write_text("ServerAliveInterval 1")
    farm.write("count.py", BUILD.replace("range(600)", "range(0)"))
    with building(farm) as controller:
        machine.cut_network()
        machine.let_go()
        ended = "ls /var/lib/docker/volumes/*/_data/collect/result.json"
        wait_until(lambda: machine.run(ended, check=False), "the job ends")
        written = machine.run("cat /var/lib/docker/volumes/*/_data/job/log")
        # What the host still has to send is lost with the connection.
        machine.drop_connections()
        machine.restore_network()
        assert farm.wait(controller).cell["attempts"] == 1
    assert "counted to" in written
    assert farm.log() == written


def test_the_cell_of_a_dead_host_runs_elsewhere(farm, rack, tiny_disk):
    doomed, spare = rack.add(2, disk=tiny_disk)
    spare.let_go()
    farm.write("config.toml", rack.table('patience = "1s"'))
    with building(farm) as controller:
        doomed.kill()
        ended = farm.wait(controller)
    assert (ended.cell["status"], ended.cell["attempts"]) == ("passed", 2)
    assert f"{doomed.address} no longer answers" in ended.err
    lost = farm("logs", "latest", "cp312", "--attempt", "1").out
    assert "count 3 " in lost
    assert "no longer answers" in lost
    assert_whole(farm.log())
    assert rack.is_clean()


def test_a_restart_of_the_engine_costs_one_attempt(farm, rack, machine):
    with building(farm) as controller:
        machine.stop_engine()
        written = machine.run("cat /var/lib/docker/volumes/*/_data/job/log")
        machine.let_go()
        machine.start_engine()
        assert farm.wait(controller).cell["attempts"] == 2
    assert farm("logs", "latest", "cp312", "--attempt", "1").out.startswith(written)
    assert_whole(farm.log())
    assert rack.is_clean()


def test_resume_adopts_the_build_of_a_killed_controller(farm, rack, machine):
    with building(farm) as controller:
        controller.send_signal(signal.SIGKILL)
    job, before = job_on(machine), len(farm.running_log())
    with building(farm, "resume", "latest", "--json") as controller:
        wait_until(lambda: len(farm.running_log()) > before, "the log grows again")
        assert job_on(machine) == job
        machine.let_go()
        cell = farm.wait(controller).cell
    assert (cell["attempts"], len(cell["wheels"])) == (1, 1)
    assert_whole(farm.log())
    assert rack.is_clean()


def test_cancel_and_gc_clear_the_host(farm, rack, machine):
    with building(farm) as controller:
        farm("cancel", "latest")
        assert farm.wait(controller, expect=None).cell["status"] == "cancelled"
    assert rack.is_clean()

    with building(farm):
        pass
    machine.run(f"docker create --name bystander {machine.images()[0]}")
    stranger = {"FARM_HOME": str(farm.home / "elsewhere")}
    assert farm("gc", "--json", env=stranger).json["removed"] == []
    assert job_on(machine)
    farm("gc", "--all", env=stranger)
    assert machine.containers() == ["bystander"]
