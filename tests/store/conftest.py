import pytest


@pytest.fixture
def s3(minio, monkeypatch):
    """MinIO, with its credentials in this process's environment."""
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    return minio
