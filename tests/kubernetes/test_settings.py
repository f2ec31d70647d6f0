"""Mistakes that show without a cluster."""

import pytest

from tests.rigs.cli import Farm


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("slots = 2", "Replace slots with max_jobs"),
        ('namespace = "../other"', "pools.cluster.namespace"),
        ('node_selector = { disk = "very fast" }', "pools.cluster.node_selector.disk"),
        ('tolerations = [{ key = "a", efect = "NoSchedule" }]', "efect"),
        ('kubeconfig = "absent"', "pools.cluster.kubeconfig: There is no file"),
        ('kubeconfig = "broken"', "is not a kubeconfig file"),
        ('kubeconfig = "empty"\ncontext = "other"', "Correct kubeconfig or context"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, setting, said):
    farm = Farm(tmp_path)
    farm.write("config.toml", f'[pools.cluster]\nkind = "kubernetes"\n{setting}')
    farm.write("broken", 'token: "hunter2\n')
    farm.write("empty", "contexts: []\nclusters: []\n")
    ended = farm("doctor", expect=2)
    assert said in " ".join((ended.out + ended.err).split())
    assert "hunter2" not in ended.out + ended.err
