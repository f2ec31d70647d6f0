"""What the S3 and Google stores share: where in which bucket their keys lie."""

import re
from dataclasses import dataclass

from farm.errors import InputError
from farm.store.base import checked_key, folder_prefix
from farm.urls import is_plain_url

# A write that succeeded but whose reply was lost is sent again, and then fails its own condition.
# A random value under this name in the object's metadata tells that case from another writer's win.
WRITER = "farm-writer"


@dataclass(frozen=True)
class Place:
    scheme: str
    bucket: str
    prefix: str
    endpoint: str | None

    @classmethod
    def parse(cls, scheme: str, rest: str, endpoint: str | None) -> "Place":
        """Errors repeat neither the bucket nor the endpoint, where a user may have put a secret."""
        bucket, _, path = rest.partition("/")
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", bucket) or "?" in path:
            raise InputError(
                "store.url does not name a bucket.", f"Write {scheme}://BUCKET/PREFIX, without credentials."
            )
        if endpoint is not None and not is_plain_url(endpoint):
            raise InputError(
                "store.endpoint is not a server's address.", "Write https://HOST:PORT, without credentials."
            )
        try:
            prefix = folder_prefix(path.strip("/"))
        except InputError as error:
            raise InputError(f"store.url: {error.message}", error.next_step) from None
        return cls(scheme, bucket, prefix, endpoint and endpoint.rstrip("/"))

    def url(self, key: str = "") -> str:
        return f"{self.scheme}://{self.bucket}/{self.prefix}{key}".rstrip("/")

    def name(self, key: str) -> str:
        return self.prefix + checked_key(key)

    def below(self, folder: str) -> str:
        return self.prefix + folder_prefix(folder)
