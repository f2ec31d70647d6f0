import pytest

from tests.rigs.aws import share_api_descriptions


@pytest.fixture
def s3(minio, monkeypatch):
    """MinIO, with its credentials in this process's environment."""
    share_api_descriptions(monkeypatch)
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    return minio
