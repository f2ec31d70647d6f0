"""Checked downloads over HTTP, and the files of a Python package index."""

import hashlib
import os
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit

from farm.errors import InfrastructureError, InputError
from farm.files import CHUNK, replacing
from farm.progress import Progress

TRIES = 4
TIMEOUT = 60


def without_credentials(url: str) -> str:
    """The URL as it may appear in messages and records: no password, and no query, which may be a token."""
    parts = urlsplit(url)
    if not parts.netloc:
        return url
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def download(url: str, target: Path, sha256: str, progress: Progress) -> None:
    """Put the file at `target` only if it has that digest. A cut connection is tried again."""
    import requests
    from urllib3.exceptions import HTTPError

    shown = without_credentials(url)
    for attempt in range(1, TRIES + 1):
        try:
            # An archive must arrive as it is stored, even where the server calls its gzip an encoding.
            with requests.get(
                url, stream=True, timeout=TIMEOUT, headers={"Accept-Encoding": "identity"}
            ) as reply:
                if 400 <= reply.status_code < 500 and reply.status_code not in (408, 429):
                    raise InputError(f"{shown} answers HTTP {reply.status_code}.", "Check the address.")
                reply.raise_for_status()
                size = int(reply.headers.get("Content-Length", 0)) or None
                digest = hashlib.sha256()
                with replacing(target) as out, progress.transfer(shown.rpartition("/")[2], size) as advance:
                    for chunk in reply.raw.stream(CHUNK, decode_content=False):
                        digest.update(chunk)
                        advance(out.write(chunk))
                    if digest.hexdigest() != sha256:
                        raise InputError(
                            f"{shown} has the sha256 {digest.hexdigest()}, not {sha256}.",
                            "Find out why the file changed before you accept the new digest.",
                        )
            return
        except (requests.RequestException, HTTPError) as error:
            if attempt == TRIES:
                raise InfrastructureError(
                    f"Could not download {shown} ({type(error).__name__}).",
                    "Check the network, the proxy and REQUESTS_CA_BUNDLE, then run the command again.",
                ) from error
            time.sleep(0.25 * 2**attempt)


@dataclass(frozen=True)
class IndexFile:
    name: str
    version: str | None
    url: str
    sha256: str | None
    is_sdist: bool
    yanked: bool


@dataclass(frozen=True)
class PackageIndex:
    """A PEP 503 index. With no URL it is the one that pip's or uv's variables name, or else PyPI."""

    configured_url: str | None = None

    @property
    def url(self) -> str | None:
        variables = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
        return self.configured_url or next(filter(None, map(os.environ.get, variables)), None)

    def files(self, project: str) -> list[IndexFile]:
        import requests
        from pypi_simple import PYPI_SIMPLE_ENDPOINT, NoSuchProjectError, PyPISimple
        from urllib3 import Retry

        endpoint = self.url or PYPI_SIMPLE_ENDPOINT
        retry = Retry(total=TRIES - 1, backoff_factor=0.25, status_forcelist=(429, 500, 502, 503, 504))
        session = requests.Session()
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
        try:
            with PyPISimple(endpoint, session=session) as index:
                page = index.get_project_page(project, timeout=TIMEOUT)
        except NoSuchProjectError:
            raise InputError(f"The package index has no project {project!r}.", "Check the name.") from None
        except (requests.RequestException, ValueError) as error:
            raise InfrastructureError(
                f"Could not read {project!r} from {without_credentials(endpoint)} ({type(error).__name__}).",
                "Check the network, the proxy and REQUESTS_CA_BUNDLE, then run the command again.",
            ) from error
        return [
            IndexFile(
                file.filename,
                file.version,
                file.url,
                file.digests.get("sha256"),
                file.package_type == "sdist",
                file.is_yanked,
            )
            for file in page.packages
        ]
