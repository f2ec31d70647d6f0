"""Where a browser finds a run's logs and wheels."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

from farm.report.page.markup import Html, tag


@dataclass(frozen=True)
class Links:
    base: str = "."
    """The address of the run's folder. The stored page lies in that folder."""

    def to(self, cell: str, file: str, text: str) -> Html:
        return tag("a", text, href=f"{self.base.rstrip('/')}/{quote(cell)}/{quote(file)}")


def browsable(location: str, endpoint: str | None) -> str:
    """The address of a store's location. A bucket has to let its reader in."""
    if not location.startswith(("s3://", "gs://")):
        return Path(location).absolute().as_uri()
    scheme, path = urlsplit(location).scheme, quote(location.partition("://")[2])
    if endpoint:
        return f"{endpoint.rstrip('/')}/{path}"
    bucket, _, folder = path.partition("/")
    if scheme == "s3":
        return f"https://{bucket}.s3.amazonaws.com/{folder}"
    return f"https://storage.cloud.google.com/{path}"
