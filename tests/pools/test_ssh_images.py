"""How images reach a host: from a registry by digest, or over the connection."""

import shutil
import tomllib
from types import SimpleNamespace

import pytest

from tests.rigs.cli import Farm
from tests.rigs.standin import StandIn
from tests.rigs.tiny import in_tiny_image
from tests.rigs.waiting import wait_until

pytestmark = pytest.mark.real


@pytest.fixture
def farm(farm):
    return in_tiny_image(farm)


def received(machine):
    (line,) = (line for line in machine.run("cat /proc/net/dev").splitlines() if "eth0:" in line)
    return int(line.partition(":")[2].split()[0])


def test_an_image_is_sent_once_even_if_the_connection_drops(farm, rack):
    (machine,) = rack.add()
    farm.write("config.toml", rack.table())
    with farm.start("submit", "--json") as controller:
        wait_until(lambda: received(machine) > 10 << 20, "the image is on its way")
        machine.drop_connections()
        assert machine.images() == []
        assert farm.wait(controller).cell["attempts"] == 1
    before = received(machine)
    assert not farm.submit("--rebuild").cell["reused"]
    assert received(machine) - before < 5 << 20


@pytest.fixture(scope="module")
def pushed(tmp_path_factory, tiny_disk):
    """The user's own machine, after a push to the registry on its loopback."""
    folder = tmp_path_factory.mktemp("pushed")
    with StandIn(folder, disk=tiny_disk) as desk:
        desk.own_layers()
        repository = f"{desk.serve_registry()}/farm"
        farm = in_tiny_image(Farm(folder, DOCKER_HOST=desk.docker_host))
        said = farm("images", "push", "tiny", "--json", "--to", repository).json
        (tag,) = (name for name in desk.images() if name.startswith(repository))
        lock = farm.project / "registry.lock"
        digest = tomllib.loads(lock.read_text())[said["identity"]]
        assert said["pushed"] == f"{repository}@{digest}"
        yield SimpleNamespace(desk=desk, farm=farm, repository=repository, tag=tag, lock=lock, digest=digest)


def test_a_push_that_fails_says_why_and_keeps_the_lock(pushed):
    before = pushed.lock.read_text()
    push = ["images", "push", "tiny", "--to"]
    assert "is not a repository" in pushed.farm(*push, pushed.tag, expect=2).err
    assert "Could not push" in pushed.farm(*push, "127.0.0.1:9/farm", expect=3).err
    assert pushed.lock.read_text() == before


def test_hosts_pull_what_was_pushed_whatever_the_tag_says(farm, rack, pushed):
    (machine,) = rack.add()
    machine.serve_registry(mirror_of=pushed.desk)
    machine.run(f"tar -c /run/docker.pid | docker import - {pushed.tag}")
    impostor = machine.run(f"docker push {pushed.tag}").split()[-3]
    farm.write("config.toml", rack.table(f'registry = "{pushed.repository}"'))
    shutil.copy(pushed.lock, farm.project)
    assert f"Pulling {pushed.repository}@{pushed.digest}" in farm.submit().err
    assert received(machine) < 5 << 20

    machine.run("docker rmi $(docker images --format '{{.Repository}}:{{.Tag}}' 'wheelfarm/*')")
    farm.write("registry.lock", pushed.lock.read_text().replace(pushed.digest, impostor))
    assert "that is another image" in farm.submit("--rebuild", expect=None).cell["reason"]

    farm.write("config.toml", rack.table(f'registry = "{pushed.repository}/absent"'))
    assert "The image is sent from here instead" in farm.submit("--rebuild").err


def test_an_oci_image_that_the_host_cannot_pull_is_copied(farm, rack, pushed):
    (machine,) = rack.add()
    farm.write("config.toml", rack.table())
    farm.env["DOCKER_HOST"] = pushed.desk.docker_host
    in_tiny_image(farm, image=pushed.tag).submit()
    assert f"@{pushed.digest}" in (farm.project / "release.lock").read_text()
    (copied,) = machine.run("docker images -q").split()
    assert copied in pushed.desk.run("docker images -q").split()
