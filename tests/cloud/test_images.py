"""VM images: pinned, stock and baked."""

import pytest

from tests.cloud.steps import in_ci, only, pinned, prepare
from tests.rigs.cli import NO_ENGINE, Farm
from tests.rigs.cloud_guest import Disk

pytestmark = pytest.mark.cloud
TESTS = '[test]\nrun = "true"\ngpu = ["true"]\n'


@in_ci("ec2")
def test_an_alias_moves_only_when_the_lock_is_renewed(farm, cloud):
    first = cloud.settings["image"]
    prepare(farm, cloud.pool())("lock")
    prepare(farm, cloud.pool(image=cloud.moving_image))
    assert "does not pin the VM image" in farm.submit("--locked", expect=2).err
    farm("lock")
    newer = cloud.add_image(Disk(real=False, boots=False))
    farm.submit("--locked")
    assert ([each.image for each in cloud.instances], pinned(farm)["id"]) == ([first], first)
    farm("lock", "--upgrade")
    assert pinned(farm)["id"] == newer
    assert not (farm.project / "cloud").exists()


@only("gce")
def test_a_run_that_its_budget_ended_keeps_its_image_without_the_lock(farm, cloud):
    first = cloud.settings["image"]
    prepare(farm, cloud.pool(image=cloud.moving_image, hourly_price=3600))
    stopped = farm("submit", "--max-cost", 0.1, expect=1)
    assert "--max-cost MORE" in stopped.out
    assert stopped.err.count("Wrote ") == 1
    status = farm("status", "latest", "--json", expect=None)
    assert ("--max-cost" in status.json["reason"], status.json["cost"] > 0.1) == (True, True)
    assert (status.cell["status"], cloud.alive) == ("cancelled", [])

    (farm.project / "release.lock").unlink()
    cloud.add_image(Disk())
    assert "at a cost of " in farm("resume", "latest", "--max-cost", 1000).out
    farm("verify", "latest")
    assert [each.image for each in cloud.instances[-2:]] == [first, first]
    (cell,) = farm("plan", "--rebuild", "--json").json["cells"]
    assert cell["cost"] == pytest.approx(cell["seconds"])
    assert cell["cost"] > 0


@pytest.fixture(scope="module")
def tests_lock(tmp_path_factory):
    """What tests need is locked and downloaded before the cloud closes the network."""
    farm = Farm(tmp_path_factory.mktemp("lock"), **NO_ENGINE)
    prepare(farm, "", rest=TESTS).submit()
    return (farm.project / "release.lock").read_text()


@in_ci("ec2")
def test_a_baked_image_needs_nothing_installed_or_sent_and_only_gpu_tests_use_it(farm, cloud, tests_lock):
    farm.write("release.lock", tests_lock)
    pools = cloud.pool("gpu", image=cloud.add_image(Disk()), spot=True, hourly_price=2, **cloud.gpu_settings)
    prepare(farm, pools + cloud.pool("cpu", hourly_price=1), rest=TESTS)
    baked = farm("images", "bake", "gpu", "--json").json["image"]
    assert list((cloud.disks[baked].docker / "image").glob("*/imagedb/content/sha256/*"))
    (baker,) = cloud.instances
    assert baker.guest.lines("installed") == ["docker.io", "nvidia-open", "nvidia-container-toolkit"]
    assert (pinned(farm)["baked"], baker.choice[2], cloud.alive) == (baked, False, [])

    ended = farm.submit("--locked")
    machines = {machine["name"]: machine["pool"] for machine in ended.json["machines"]}
    stages = [(span["stage"], machines[span["machine"]]) for span in ended.cell["spans"]]
    assert [pool for _, pool in stages] == ["cpu", "cpu", "gpu"], stages
    _, cpu, gpu = cloud.instances
    assert (gpu.image, gpu.guest.lines("installed")) == (baked, [])
    assert (gpu.guest.lines("devices"), cpu.guest.lines("devices")) == (["NVIDIA_VISIBLE_DEVICES=all"], [])
    assert not cloud.alive
    # The cloud has closed the network, so nothing may be left to resolve.
    assert baked in prepare(farm, pools)("lock", "--upgrade").err
