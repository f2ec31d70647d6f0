"""Whatever happens, no machine is left and no finished wheel is lost."""

import signal
import time

import pytest

from farm.files import remove_tree
from farm.sandboxes import labels
from tests.cloud.steps import fetched, has_passed, only, prepare, start_held
from tests.rigs.cli import kill
from tests.rigs.waiting import while_running

pytestmark = pytest.mark.cloud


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


def test_cancel_finds_the_machine_of_a_controller_that_died_during_the_launch(farm, cloud):
    cloud.replying.clear()
    cloud.unseen = 3
    process = prepare(farm, cloud.pool()).start("submit")
    while_running(process, lambda: cloud.alive, "the launch has taken effect")
    kill(process)
    farm("cancel", "latest")
    assert (len(cloud.instances), cloud.alive) == (1, [])


def test_throttling_lost_replies_and_denials_cost_no_second_machine(farm, cloud):
    cloud.throttled, cloud.lost_replies, cloud.unseen = 1, 2, 3
    assert prepare(farm, cloud.pool()).submit().cell["attempts"] == 1
    assert max(cloud.throttled, cloud.lost_replies, cloud.instances[0].unseen) < 0
    assert (len(cloud.instances), cloud.alive, fetched(farm)) == (1, [], [1])


def test_two_of_three_machines_are_preempted(farm, cloud):
    prepare(farm, cloud.pool(spot=True, max_machines=3), cells=3, hold=True)
    process = start_held(farm, 1, 2, 3)
    *taken, spared = cloud.alive
    # Otherwise the test would have to wait for further machines to come up.
    cloud.quota = 1
    for instance in taken:
        cloud.preempt(instance)
    spared.guest.let_go()
    ended = farm.wait(process)
    assert sorted(cell["attempts"] for cell in ended.cells.values()) == [1, 2, 2]
    assert all(f"{each.tags[labels.MACHINE]} is gone" in ended.err for each in taken)
    assert (cloud.alive, fetched(farm)) == ([], [1, 2, 3])


@only("gce")
def test_a_network_cut_of_30_seconds(farm, cloud):
    process = start_held(prepare(farm, cloud.pool(), hold=True), 1)
    (instance,) = cloud.alive
    instance.guest.cut_network()
    instance.guest.let_go()
    time.sleep(30)
    instance.guest.restore_network()
    assert farm.wait(process).cell["attempts"] == 1
    assert farm.log().count("held-1\n") == 1
    assert (len(cloud.instances), cloud.alive, fetched(farm)) == (1, [], [1])


def kill_with_one_cell_done(farm, cloud):
    prepare(farm, cloud.pool(max_machines=1, slots=2), cells=2, hold=[2])
    process = start_held(farm, 2)
    while_running(process, lambda: has_passed(farm, 1), "the first cell has passed")
    kill(process)
    (instance,) = cloud.alive
    return instance


def test_resume_adopts_the_machine_of_a_killed_controller(farm, cloud):
    kill_with_one_cell_done(farm, cloud).guest.let_go()
    assert [cell["attempts"] for cell in farm("resume", "latest", "--json").cells.values()] == [1, 1]
    assert (len(cloud.instances), cloud.alive, fetched(farm)) == (1, [], [1, 2])


def test_gc_needs_no_state_and_touches_nothing_else(farm, cloud):
    ours = kill_with_one_cell_done(farm, cloud)
    remove_tree(farm.home / "runs")
    expired = cloud.add_stranger(labels.labels("earlier", "farm-earlier-m1", time.time() - 1))
    others = [
        cloud.add_stranger({"team": "web", labels.EXPIRES: "1"}),
        cloud.add_stranger({labels.RUN: "half-labelled"}),
        cloud.add_stranger(labels.labels("elsewhere", "farm-elsewhere-m1", time.time() + 3600)),
    ]
    (listed,) = farm("gc", "--dry-run", "--json").json["removed"]
    assert listed["name"] == "farm-earlier-m1"
    assert cloud.alive == [ours, expired, *others]
    farm("gc", "--run", ours.tags[labels.RUN])
    assert (cloud.alive, fetched(farm)) == (others, [1])


@only("gce")
def test_a_deletion_that_is_put_off_or_fails_is_asked_for_again(farm, cloud):
    cloud.add_stranger(labels.labels("earlier", "farm-earlier-m1", time.time() - 1))
    cloud.failing_deletes = [(403, "RESOURCE_OPERATION_RATE_EXCEEDED", "Often."), (503, "INTERNAL_ERROR", "")]
    prepare(farm, cloud.pool())("gc")
    assert (cloud.failing_deletes, cloud.alive) == ([], [])


def test_a_forgotten_machine_deletes_itself(farm, cloud):
    process = start_held(prepare(farm, cloud.pool(lifetime="10h"), hold=True), 1)
    kill(process)
    (instance,) = cloud.alive
    assert int(instance.tags[labels.EXPIRES]) == pytest.approx(instance.born + 36000, abs=300)
    cloud.pass_time(instance.born + 35000)
    assert cloud.alive
    cloud.pass_time(instance.born + 36001)
    assert not cloud.alive
