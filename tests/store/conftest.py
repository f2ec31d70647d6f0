import pytest

from tests.rigs.gcs import gcs
from tests.rigs.minio import minio

__all__ = ["gcs", "minio"]


@pytest.fixture
def s3(minio, monkeypatch):
    """MinIO, with its credentials in this process's environment."""
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    return minio
