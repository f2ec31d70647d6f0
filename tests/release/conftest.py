from tests.rigs.gcs import gcs
from tests.rigs.minio import minio
from tests.rigs.rack import rack
from tests.rigs.standin import tiny_disk

__all__ = ["gcs", "minio", "rack", "tiny_disk"]
