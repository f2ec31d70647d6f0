"""The `ssh` pool through the command line: its settings, refusals, `doctor` and `shell`."""

import subprocess

import pytest

from tests.rigs.sshd import KeyPair
from tests.rigs.tiny import MAKE, in_tiny_image

pytestmark = pytest.mark.real


@pytest.fixture
def farm(farm):
    return in_tiny_image(farm)


def test_a_changed_host_key_is_refused_once(farm, rack):
    (machine,) = rack.add(engine=False)
    rack.known_hosts.write_text(f"{machine.address} {KeyPair.new().public}\n")
    farm.write("config.toml", rack.table())
    cell = farm.submit(expect=3).cell
    assert f"host key of farm@{machine.address} has changed" in cell["reason"]
    assert machine.host_key.pkey.fingerprint in cell["reason"]
    assert machine.logins() == 0
    assert (machine.folder / "sshd.log").read_text().count("[preauth]") == 1


def test_doctor_names_each_host_and_its_fault(farm, rack):
    (good,) = rack.add()
    farm.write("config.toml", rack.table().replace('/key"', '/absent"'))
    ended = farm("doctor", expect=2)
    assert "pools.rack.key_file" in ended.out + ended.err
    farm.write("config.toml", rack.table())
    assert f"farm@{good.address} (" in farm("doctor").out

    (stopped,) = rack.add(engine=False)
    (closed,) = rack.add(settings="AllowTcpForwarding no")
    (locked,) = rack.add(engine=False, settings="DenyUsers farm")
    farm.write("config.toml", rack.table())
    said = farm("doctor", expect=3).out
    assert f"Docker on farm@{stopped.address} does not answer" in said
    assert f"{closed.address} does not forward ports" in said
    assert f"{locked.address} refused the login" in said

    good.run("chmod 600 /run/docker.sock")
    farm.write("config.toml", rack.table('platform = "linux_aarch64"'))
    said = farm("doctor", expect=3).out
    assert f"{good.address} may not use Docker" in said
    assert f"{closed.address} is linux_x86_64, not linux_aarch64" in said


def test_a_dead_host_is_passed_over_and_the_shell_opens_on_the_next(farm, rack, tiny_disk):
    rack.add(engine=False)[0].kill()
    (machine,) = rack.add(disk=tiny_disk)
    farm.write("config.toml", rack.table('cpus = 1\nmemory = "1G"'))
    ended = farm.submit()
    assert ended.cell["attempts"] == 1
    assert f"Going on without farm@{rack.machines[0].address}" in ended.err

    script = "cat; echo $FARM_CELL; ls; cat /proc/net/dev; exit 5"
    shell = farm.start("shell", "latest", "cp312", "--", "sh", "-c", script, stdin=subprocess.PIPE)
    out = farm.wait(shell, expect=5, input="typed\n").out
    assert out.startswith("typed\ncp312-cpu-linux_x86_64\n")
    assert "make_wheel.py" in out
    assert machine.name not in out, "only the controller has that interface"
    assert rack.is_clean()

    cell = in_tiny_image(farm, "exit 9").submit(expect=1).cell
    assert (cell["status"], cell["attempts"]) == ("failed", 1), "a failed build is not tried again"
    assert rack.is_clean()


def test_a_build_whose_files_take_long_to_delete_leaves_nothing(farm, rack, tiny_disk):
    rack.add(disk=tiny_disk)
    farm.write("config.toml", rack.table())
    litter = [f"mkdir {top}/litter && (cd {top}/litter && mkdir $(seq 20000))" for top in (".", "/tmp")]
    assert "farm gc" not in in_tiny_image(farm, [MAKE, *litter]).submit().err
    assert rack.is_clean()
