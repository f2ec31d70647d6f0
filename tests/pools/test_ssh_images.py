"""How images reach a host: from a registry by digest, or over the connection."""

import tomllib

import pytest

from tests.rigs.programs import wait_until
from tests.rigs.standin import TINY_BUILD, use_tiny_image


@pytest.fixture
def farm(farm):
    return use_tiny_image(farm).matrix(TINY_BUILD + 'run = ["python make_wheel.py"]')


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


def test_hosts_pull_what_was_pushed_whatever_the_tag_says(farm, rack, tiny_disk):
    # One machine has the registry on its loopback, and its engine stands for the user's own as well.
    (machine,) = rack.add(disk=tiny_disk)
    repository = f"{machine.serve_registry()}/farm"
    farm.write("config.toml", rack.table(f'registry = "{repository}"'))
    push = ["images", "push", "tiny", "--json", "--to"]
    local = {"DOCKER_HOST": machine.docker_host}
    assert "Could not push" in farm(*push, "127.0.0.1:9/farm", env=local, expect=3).err
    assert "is not a repository" in farm(*push, f"{repository}:tag", env=local, expect=2).err
    pushed = farm(*push, repository, env=local).json
    lock = farm.project / "registry.lock"
    digest = tomllib.loads(lock.read_text())[pushed["identity"]]
    assert pushed["pushed"] == f"{repository}@{digest}"

    (tag,) = (name for name in machine.images() if name.startswith(repository))
    machine.run(f"docker rmi -f $(docker images -q | uniq); tar -c /run/docker.pid | docker import - {tag}")
    other = machine.run(f"docker push {tag}").split()[-3]
    before = received(machine)
    assert f"Pulling {pushed['pushed']}" in farm.submit().err
    assert received(machine) - before < 5 << 20

    machine.run("docker rmi $(docker images --format '{{.Repository}}:{{.Tag}}' 'wheelfarm/*')")
    lock.write_text(lock.read_text().replace(digest, other))
    assert "that is another image" in farm.submit("--rebuild", expect=None).cell["reason"]

    farm.write("config.toml", rack.table(f'registry = "{repository}/absent"'))
    assert "The image is sent from here instead" in farm.submit("--rebuild").err


def test_an_image_from_a_registry_that_the_host_cannot_reach_is_copied(farm, rack, tiny_disk):
    (desk,) = rack.add(disk=tiny_disk)
    reference = f"{desk.serve_registry()}/own:1"
    desk.run(f"docker tag {desk.images()[0]} {reference} && docker push {reference}")
    (machine,) = rack.add()
    farm.write("config.toml", rack.table(machines=[machine]))
    farm.env["DOCKER_HOST"] = desk.docker_host
    farm.matrix(TINY_BUILD.replace('"tiny"', f'"{reference}"') + 'run = ["python make_wheel.py"]').submit()
    assert machine.run("docker images -q").split() == desk.run("docker images -q").split()[:1]
