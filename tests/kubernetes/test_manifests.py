"""What cannot run on this cluster is at least admitted by it."""

import json
import sys
import urllib.request
from dataclasses import replace

import pytest
import yaml

from farm.config.pools.kubernetes import KubernetesPoolConfig
from farm.sandboxes import labels
from farm.sandboxes.pod.images import PodImage
from farm.sandboxes.pod.manifest import job_manifest
from tests.pools.contract import Rig
from tests.rigs.cluster import MANIFESTS
from tests.rigs.servers import free_port, serving

pytestmark = pytest.mark.kubernetes


def test_a_windows_job_is_admitted(cluster, tmp_path):
    config = KubernetesPoolConfig(kind="kubernetes", platform="win_amd64", pull_secret="registry")
    attempt = Rig(tmp_path, "", None).attempt("exit 0")
    attempt = replace(attempt, image=attempt.image.model_copy(update={"platform": "win_amd64"}))
    image = PodImage("rig.invalid/windows", True, "")
    job = json.dumps(job_manifest(config, attempt, image, labels.labels("run", "machine", 0), shell=False))
    admitted = cluster.kubectl(
        "create", "--dry-run=server", "--warnings-as-errors", "-o=json", "-f-", input=job
    )
    pod = json.loads(admitted)["spec"]["template"]["spec"]
    assert pod["nodeSelector"]["kubernetes.io/os"] == pod["os"]["name"] == "windows"
    assert pod["containers"][0]["volumeMounts"][0]["mountPath"] == "C:\\farm"
    assert pod["imagePullSecrets"] == [{"name": "registry"}]


def test_the_cache_is_admitted_and_its_command_serves(cluster, tmp_path):
    manifest = MANIFESTS / "cache.yaml"
    # A pod that the namespace's security level would refuse is a warning here.
    cluster.kubectl("apply", "--warnings-as-errors", "-f", manifest)

    (deployment,) = (
        each for each in yaml.safe_load_all(manifest.read_text()) if each["kind"] == "Deployment"
    )
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    (tmp_path / "tokens").mkdir()
    for name in ("writers", "readers"):
        (tmp_path / "tokens" / name).write_text(name)
    port = free_port()
    arguments = [argument.replace("=/", f"={tmp_path}/") for argument in container["args"]]
    argv = [sys.executable, "-m", *container["command"], *arguments, "--address=127.0.0.1", f"--port={port}"]
    probe = f"http://127.0.0.1:{port}{container['readinessProbe']['httpGet']['path']}"
    with serving(argv, port, tmp_path / "log"), urllib.request.urlopen(probe) as answer:
        assert answer.status == 200
