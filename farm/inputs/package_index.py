"""The files of a Python package index."""

import os
from dataclasses import dataclass

from farm.downloads import NETWORK_ADVICE, TIMEOUT, retrying_session
from farm.errors import InfrastructureError, InputError
from farm.text import without_credentials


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

        endpoint = self.url or PYPI_SIMPLE_ENDPOINT
        try:
            with PyPISimple(endpoint, session=retrying_session()) as index:
                page = index.get_project_page(project, timeout=TIMEOUT)
        except NoSuchProjectError:
            raise InputError(f"The package index has no project {project!r}.", "Check the name.") from None
        except (requests.RequestException, ValueError) as error:
            raise InfrastructureError(
                f"Could not read {project!r} from {without_credentials(endpoint)} ({type(error).__name__}).",
                NETWORK_ADVICE,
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
