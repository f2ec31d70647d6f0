"""How long a pod may wait for a node, by a clock that skips."""

from unittest import mock

import pytest

from farm.config.pools.kubernetes import KubernetesPoolConfig
from farm.errors import Refused
from farm.sandboxes.pod import sandbox
from farm.sandboxes.pod.api import Cluster

NO_ROOM = {"type": "PodScheduled", "status": "False", "message": "Insufficient cpu"}


class Clock:
    now = 1

    def monotonic(self):
        return self.now

    def sleep(self, _):
        self.now += 1


@pytest.mark.parametrize("own_pods_end", [0, 100])
def test_patience_counts_only_once_the_runs_own_pods_have_left(monkeypatch, told, own_pods_end):
    monkeypatch.setattr(sandbox, "time", clock := Clock())
    monkeypatch.setattr(sandbox, "job_manifest", mock.Mock())
    cluster = mock.Mock(Cluster, place="pools.cluster")
    cluster.pods.return_value = [{"metadata": {}, "status": {"conditions": [NO_ROOM]}}]
    cluster.holds_a_node = lambda labels: labels == "wheelfarm-run=mine" and clock.now < own_pods_end
    config = KubernetesPoolConfig(kind="kubernetes", patience="10s")
    pods = sandbox.PodSandbox(cluster, config, mock.Mock(), run="mine", machine="machine")
    with pytest.raises(Refused, match="Insufficient cpu"):
        pods.shell(mock.Mock(**{"job.limits.timeout": 1}), [])
    assert 10 < clock.now - own_pods_end <= 12
    assert told.notes == ["Waiting for the cluster: The pod cannot be scheduled: Insufficient cpu."]
