"""Which machines are asked for, what they cost, and what is said when there are none."""

import subprocess

import pytest

from farm.errors import InfrastructureError, Refused
from farm.pools.cloud import pool as cloud_pool
from tests.cloud.steps import fetched, only, prepare, start_held
from tests.pools.contract import NEVER
from tests.rigs.cloud_guest import Disk
from tests.rigs.programs import program
from tests.rigs.waiting import wait_until

pytestmark = pytest.mark.cloud


def test_no_capacity_walks_zones_then_types_then_markets(farm, cloud):
    cloud.has_capacity = lambda machine_type, zone, spot: not spot and zone == cloud.zones[1]
    prices = {"hourly_price": 1, "on_demand_price": 3600}
    run = prepare(farm, cloud.pool(spot=True, on_demand_fallback=True, **prices)).submit().json
    spot = [(machine_type, zone, True) for machine_type in cloud.types for zone in cloud.zones]
    assert cloud.tried == spot + [(cloud.types[0], zone, False) for zone in cloud.zones]
    (machine,) = run["machines"]
    assert run["cost"] == pytest.approx(machine["released"] - machine["requested"], rel=0.01)
    assert (cloud.alive, fetched(farm)) == ([], [1])


def test_with_no_capacity_at_all_each_try_is_named(cloud, open_pool):
    cloud.has_capacity, cloud.late = lambda *_: False, True
    with pytest.raises(InfrastructureError, match="on_demand_fallback") as caught:
        open_pool(spot=True).acquire("m0", NEVER)
    assert len(cloud.tried) == 4
    assert all(spot and f"spot {kind} in {zone}" in str(caught.value) for kind, zone, spot in cloud.tried)


@only("gce")
def test_a_launch_that_is_put_off_is_repeated_with_a_new_token(cloud, open_pool):
    cloud.put_off = 1
    open_pool().boot("m0", NEVER)
    assert cloud.tried == [(cloud.types[0], cloud.zones[0], False)] * 2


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


def test_doctor_tries_credentials_and_image_and_starts_nothing(farm, cloud):
    prepare(farm, cloud.pool(image=cloud.moving_image))
    assert cloud.settings["image"] in farm("doctor").out
    assert not cloud.instances


def test_wrong_credentials_are_tried_once(cloud, open_pool):
    cloud.credentials_valid = False
    with pytest.raises(Refused, match=r"no usable \w+ credentials"):
        open_pool().check()
    assert len(cloud.calls) == 1
    cloud.credentials_valid = True


@only("ec2")
def test_a_host_key_other_than_the_announced_one_ends_the_run(farm, cloud):
    cloud.on_boot = lambda guest: guest.change_host_key()
    ended = prepare(farm, cloud.pool()).submit(expect=3)
    assert "has changed" in ended.cell["reason"]
    (instance,) = cloud.instances
    assert (instance.guest.logins(), cloud.alive) == (0, [])


def test_a_machine_that_never_comes_up_is_reported_with_its_console(cloud, open_pool):
    pool = open_pool(image=cloud.add_image(Disk(boots=False)), boot_timeout="1s")
    launch = pool.cloud.launch

    def launch_and_wait(order):
        handle = launch(order)
        wait_until(lambda: cloud.instances[0].state != "starting", "the machine has started")
        return handle

    pool.cloud.launch = launch_and_wait
    with pytest.raises(
        InfrastructureError, match=r"did not come up(.|\n)*\| Kernel panic - unable to mount root fs$"
    ):
        pool.acquire("m0", NEVER)


@only("ec2")
def test_a_machine_that_cannot_be_reached_points_at_the_firewall(cloud, open_pool, monkeypatch):
    monkeypatch.setattr(cloud_pool, "FIRST_LOGIN", 0)
    cloud.on_boot = lambda guest: guest.run("kill $(pidof sshd)")
    with pytest.raises(Refused, match="firewall"):
        open_pool().acquire("m0", NEVER)


def test_machines_are_private_if_asked_and_hold_no_credentials(cloud, open_pool):
    for n in range(2):
        open_pool(address="private", tags={"team": "ml"}).acquire(f"m{n}", NEVER)
    keys = {each.guest.run("cat /home/wheelfarm/.ssh/authorized_keys") for each in cloud.instances}
    assert len(keys) == 2, "each run has its own"
    for instance in cloud.instances:
        assert instance.tags["team"] == "ml"
        for word in ("iaminstanceprofile", "serviceaccount", "private key", "accessconfig"):
            assert word not in str(instance.request).lower()


@only("ec2")
def test_cloud_init_accepts_the_user_data(cloud, open_pool, tmp_path):
    def schema(text):
        (tmp_path / "user-data").write_text(text)
        argv = [program("cloud-init-schema"), "--config-file", tmp_path / "user-data"]
        return subprocess.run(argv, capture_output=True, text=True)

    open_pool().boot("m0", NEVER)
    text = cloud.instances[0].request["text"]
    assert (checked := schema(text)).returncode == 0, checked.stderr
    assert schema(text.replace('"permissions"', '"permission"')).returncode != 0


@only("gce")
def test_money(farm, cloud):
    prepare(farm, cloud.pool(hourly_price=3600))
    assert "at a cost of " in farm("submit").out
    (cell,) = farm("plan", "--rebuild", "--json").json["cells"]
    assert cell["cost"] == pytest.approx(cell["seconds"])
    assert cell["cost"] > 0

    ended = prepare(farm, cloud.pool(hourly_price=3600), hold=True).submit("--max-cost", 5, expect=1)
    assert "--max-cost" in ended.json["reason"]
    assert ended.json["cost"] > 5
    assert (ended.cell["status"], cloud.alive) == ("cancelled", [])


@only("ec2")
def test_cancel_works_from_another_terminal(farm, cloud):
    process = start_held(prepare(farm, cloud.pool(), hold=True), 1)
    farm("cancel", "latest")
    assert not cloud.alive
    farm.wait(process, expect=130)


@only("ec2")
def test_a_gpu_pool_of_machines_with_none_is_refused(cloud, open_pool):
    with pytest.raises(Refused, match="finds no GPU"):
        open_pool(gpu=True).acquire("m0", NEVER)
