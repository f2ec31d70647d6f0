"""Commands on a cloud whose machines are never logged in to."""

import signal
import subprocess

import pytest

from tests.cloud.steps import in_ci, only, pinned, prepare
from tests.pools.contract import NEVER
from tests.rigs.cli import kill
from tests.rigs.cloud_guest import Disk
from tests.rigs.programs import program
from tests.rigs.waiting import while_running

pytestmark = pytest.mark.cloud


@pytest.fixture
def first_disk():
    return Disk(real=False, boots=False)


@in_ci("ec2")
def test_a_spent_quota_is_asked_about_once(farm, cloud):
    cloud.quota = 0
    reason = prepare(farm, cloud.pool()).submit(expect=3).cell["reason"]
    assert "pools.cloud: A quota" in reason
    assert "Quotas" in reason
    assert len(cloud.tried) == 1


def test_missing_credentials_stop_the_run_before_any_call(farm, cloud, monkeypatch, tmp_path):
    for name in cloud.environment:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    ended = prepare(farm, cloud.pool(endpoint=cloud.endpoint.replace("http:", "https:"))).submit(expect=3)
    assert "There are no usable" in ended.cell["reason"]
    assert [bool(machine["released"]) for machine in ended.json["machines"]] == [True]
    assert cloud.calls == []


@in_ci("ec2")
def test_doctor_tries_credentials_and_image_and_starts_nothing(farm, cloud):
    prepare(farm, cloud.pool(image=cloud.moving_image))
    assert cloud.settings["image"] in farm("doctor").out
    assert not cloud.instances


@only("ec2")
def test_cloud_init_accepts_the_user_data(cloud, open_pool, tmp_path):
    def schema(text):
        (tmp_path / "user-data").write_text(text)
        argv = [program("cloud-init-schema"), "--config-file", tmp_path / "user-data"]
        return subprocess.run(argv, capture_output=True, text=True)

    open_pool(image=cloud.add_image(Disk(real=False))).boot("m0", NEVER)
    text = cloud.instances[0].request["text"]
    assert (checked := schema(text)).returncode == 0, checked.stderr
    assert schema(text.replace('"permissions"', '"permission"')).returncode != 0


@in_ci("ec2")
def test_ctrl_c_during_a_launch_whose_reply_is_lost_and_whose_machine_is_denied(farm, cloud):
    cloud.replying.clear()
    cloud.lost_replies, cloud.unseen = 1, 3
    process = prepare(farm, cloud.pool()).start("submit", "--json")
    while_running(process, lambda: cloud.alive, "the launch has taken effect")
    process.send_signal(signal.SIGINT)
    while "Stopping" not in process.stderr.readline():
        assert process.poll() is None
    cloud.replying.set()
    assert farm.wait(process, expect=130).json["status"] == "cancelled"
    assert (len(cloud.instances), cloud.alive) == (1, [])


@in_ci("ec2")
def test_cancel_finds_the_machine_of_a_controller_that_died_during_the_launch(farm, cloud):
    cloud.replying.clear()
    cloud.unseen = 3
    process = prepare(farm, cloud.pool()).start("submit")
    while_running(process, lambda: cloud.alive, "the launch has taken effect")
    kill(process)
    farm("cancel", "latest")
    assert (len(cloud.instances), cloud.alive) == (1, [])


@only("ec2")
def test_a_name_means_the_newest_image_that_matches(farm, cloud):
    newer = cloud.add_image(Disk())
    prepare(farm, cloud.pool(image="self/base-*"))("lock")
    assert pinned(farm)["id"] == newer
    assert "pools.cloud.image" in prepare(farm, cloud.pool(image="self/other-*"))("lock", expect=2).err


@in_ci("ec2")
def test_an_interrupted_bake_leaves_no_machine(farm, cloud):
    cloud.replying.clear()
    process = prepare(farm, cloud.pool()).start("images", "bake", "cloud")
    while_running(process, lambda: cloud.alive, "the launch has taken effect")
    process.send_signal(signal.SIGTERM)
    farm.wait(process, expect=130)
    assert not cloud.alive
    assert "Did you mean 'cloud'?" in farm("images", "bake", "clod", expect=2).err
