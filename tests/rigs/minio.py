"""A real S3 server.

Ask for the `minio` fixture, then give `minio.new_bucket()` and `minio.endpoint` to `[store]`, and
`minio.environment` to the command.
"""

import os
import secrets
from contextlib import closing, contextmanager
from dataclasses import dataclass

import pytest

from tests.rigs.programs import program
from tests.rigs.servers import free_port, serving
from tests.rigs.waiting import wait_until


@dataclass(frozen=True)
class Minio:
    endpoint: str
    user: str
    password: str

    @property
    def environment(self):
        return {
            "AWS_ACCESS_KEY_ID": self.user,
            "AWS_SECRET_ACCESS_KEY": self.password,
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    def client(self):
        import boto3

        session = boto3.Session(self.user, self.password, region_name="us-east-1")
        return closing(session.client("s3", endpoint_url=self.endpoint))

    def new_bucket(self):
        """The URL of an empty bucket."""
        name = f"wheels-{secrets.token_hex(4)}"
        with self.client() as s3:
            s3.create_bucket(Bucket=name)
        return f"s3://{name}"

    def store_table(self):
        """The `[store]` table of a `config.toml`, for an empty bucket."""
        return f'[store]\nurl = "{self.new_bucket()}/nightly"\nendpoint = "{self.endpoint}"\n'


@contextmanager
def running_minio(folder):
    import requests

    port = free_port()
    server = Minio(f"http://127.0.0.1:{port}", "farm-tests", secrets.token_hex(16))
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "MINIO_ROOT_USER": server.user,
        "MINIO_ROOT_PASSWORD": server.password,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        # Without this MinIO refuses some disks, and reserves gigabytes of memory.
        "MINIO_CI_CD": "1",
    }
    argv = [program("minio"), "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    with serving(argv, port, folder / "minio.log", env=environment):
        wait_until(lambda: requests.get(f"{server.endpoint}/minio/health/cluster").ok, "MinIO is ready")
        yield server


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server
