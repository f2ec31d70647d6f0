import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import bcrypt
import pytest

from tests.rigs.namespaces import no_way_out
from tests.rigs.programs import ROOT, program
from tests.rigs.servers import free_port, serving

REGION = "eu-west-1"
SSH_RANGE = "203.0.113.0/28"
SUBJECT = "repo:owner/name:ref:refs/heads/main"
PASSWORD = "a-password"
CACHE = {
    "image": f"registry.invalid/cache@sha256:{hashlib.sha256(b'no image').hexdigest()}",
    "htpasswd": f"farm:{bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()}",
}
_FOR_MOTO = """
provider "aws" {
  s3_use_path_style       = true
  skip_metadata_api_check = true
}
"""


class Module:
    """A copy of one of the modules, with the providers that scripts/rigs installed."""

    def __init__(self, name, folder, **env):
        shutil.copytree(ROOT / "terraform", folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
        self.folder, self.env = folder / name, env
        self("init", f"-plugin-dir={Path(program('terraform')).parents[1] / 'plugins'}")

    def __call__(self, command, *arguments, expect=0):
        argv = [program("terraform"), command, "-no-color", *arguments]
        env = os.environ | self.env | {"TF_INPUT": "0", "TF_CLI_CONFIG_FILE": os.devnull}
        done = subprocess.run(argv, cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == expect, done.stdout[-2000:] + done.stderr
        return done.stderr if expect else done.stdout

    def set(self, **variables):
        (self.folder / "terraform.tfvars.json").write_text(json.dumps(variables))

    def check(self):
        report = json.loads(self("validate", "-json"))
        assert (report["valid"], report["diagnostics"]) == (True, [])
        self("fmt", "-check", "-diff")
        lint = subprocess.run([program("tflint")], cwd=self.folder, capture_output=True, text=True)
        assert lint.returncode == 0, lint.stdout + lint.stderr

    def output(self, name):
        return json.loads((self.folder / "terraform.tfstate").read_text())["outputs"][name]["value"]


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

    for name, value in account.items():
        monkeypatch.setenv(name, value)
    return boto3.Session().client
