"""terraform/gcp. No stand-in has all of Google's APIs, so it is only planned, with Terraform's mock."""

import json

import pytest
from pydantic.alias_generators import to_camel

from farm.config.settings import load_settings
from tests.terraform.calls import gce_calls
from tests.terraform.module import CACHE, SSH_RANGE, Module

pytestmark = pytest.mark.terraform

ZONES = ["europe-west4-a", "europe-west4-b"]
POOLS = {
    "cpu": {"machine_types": ["n2-standard-8"], "hourly_price": 0.4, "tags": {"team": "ml"}},
    "gpu.l4": {"machine_types": ["g2-standard-4"], "gpu": True, "zones": ZONES[1:]},
}


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return Module("gcp", tmp_path_factory.mktemp("gcp"))


@pytest.fixture(scope="module")
def plan(module):
    module.set(project="my-project", zones=ZONES, ssh_ranges=[SSH_RANGE], pools=POOLS, cache=CACHE)
    (module.folder / "plan.tftest.hcl").write_text('mock_provider "google" {}\nrun "it" { command = plan }\n')
    messages = map(json.loads, module("test", "-verbose", "-json").splitlines())
    return next(message["test_plan"] for message in messages if "test_plan" in message)


def planned(plan, kind):
    return {
        each["name"]: each["change"]["after"] for each in plan["resource_changes"] if each["type"] == kind
    }


def test_it_is_valid_and_passes_tflint(module):
    module.check()


def test_its_output_is_a_config_whose_machines_admit_only_ssh(plan, tmp_path):
    (tmp_path / "config.toml").write_text(plan["output_changes"]["config"]["after"])
    config = load_settings(tmp_path / "config.toml").config
    cpu, gpu = config.pools["cpu"], config.pools["gpu.l4"]
    assert (cpu.zones, cpu.tags, cpu.hourly_price) == (ZONES, {"team": "ml"}, 0.4)
    assert (gpu.zones, gpu.gpu) == (ZONES[1:], True)

    bucket, cache = (
        planned(plan, "google_storage_bucket")["store"],
        planned(plan, "google_compute_instance")["cache"],
    )
    assert (config.store.url, config.store.retention) == (f"gs://{bucket['name']}", None)
    assert bucket["public_access_prevention"] == "enforced"
    assert "Delete" not in [rule["action"][0]["type"] for rule in bucket["lifecycle_rule"]]
    assert config.cache.url == f"http://{cache['network_interface'][0]['network_ip']}:8080"
    assert cache["service_account"] == []
    admitted = [
        (rule["source_ranges"] or rule["source_tags"], rule["target_tags"], rule["allow"][0]["ports"])
        for rule in planned(plan, "google_compute_firewall").values()
    ]
    assert admitted == [(cpu.network_tags, cache["tags"], ["8080"]), ([SSH_RANGE], cpu.network_tags, ["22"])]


def test_the_roles_have_a_permission_for_each_call(plan):
    renamed = {"insert": "create", "aggregated_list": "list"}
    needed = {
        f"compute.{service[0].lower()}{service[1:]}.{to_camel(renamed.get(method, method))}"
        for service, method in gce_calls()
    }
    assert {"compute.instances.create", "compute.images.create"} <= needed
    roles = planned(plan, "google_project_iam_custom_role").values()
    assert needed <= {permission for role in roles for permission in role["permissions"]}
