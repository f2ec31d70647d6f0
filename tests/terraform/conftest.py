import json
import os
import sys

import pytest

from tests.rigs.aws import share_api_descriptions
from tests.rigs.namespaces import no_way_out
from tests.rigs.servers import free_port, serving
from tests.terraform.module import CACHE, REGION, SSH_RANGE, SUBJECT, Module

_FOR_MOTO = """
provider "aws" {
  s3_use_path_style       = true
  skip_metadata_api_check = true
}
"""


@pytest.fixture(scope="package", autouse=True)
def _offline():
    with no_way_out():
        yield


@pytest.fixture(scope="package")
def account(tmp_path_factory):
    """An empty account in moto, which knows of one Debian image. Gives the variables that lead there."""
    folder, port = tmp_path_factory.mktemp("moto"), free_port()
    debian = {
        "ami_id": "ami-0",
        "name": "debian-12-amd64-0",
        "owner_id": "136693071363",
        "architecture": "x86_64",
        "root_device_name": "/dev/xvda",
        "root_device_type": "ebs",
        "description": "",
        "public": True,
    }
    (folder / "images.json").write_text(json.dumps([debian]))
    env = os.environ | {"MOTO_AMIS_PATH": str(folder / "images.json")}
    with serving([sys.executable, "-m", "moto.server", "-p", str(port)], port, folder / "log", env=env):
        keys = {"AWS_ACCESS_KEY_ID": "rig", "AWS_SECRET_ACCESS_KEY": "rig", "AWS_DEFAULT_REGION": REGION}
        yield keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}


@pytest.fixture(scope="package")
def applied(tmp_path_factory, account):
    # S3 Control puts the account's id in front of the host's name. As a proxy, moto gets those calls too.
    module = Module("aws", tmp_path_factory.mktemp("aws"), HTTP_PROXY=account["AWS_ENDPOINT_URL"], **account)
    (module.folder / "moto_override.tf").write_text(_FOR_MOTO)
    module.set(
        region=REGION, ssh_ranges=[SSH_RANGE], retention_days=90, cache=CACHE, github={"subject": SUBJECT}
    )
    module("apply", "-auto-approve")
    return module


@pytest.fixture
def aws(account, applied, monkeypatch):
    """Makes clients for the account, in which the module has been applied."""
    import boto3

    share_api_descriptions(monkeypatch)
    for name, value in account.items():
        monkeypatch.setenv(name, value)
    return boto3.Session().client
