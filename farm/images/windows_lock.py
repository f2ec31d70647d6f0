"""Pin a Windows image: its base by digest, and each download by checksum. It needs no Windows."""

import hashlib
from functools import cache

import requests
from docker.auth import resolve_repository_name
from docker.utils import parse_repository_tag
from urllib3 import Retry
from urllib3.exceptions import HTTPError

from farm.downloads import TIMEOUT, TRIES, PackageIndex, without_credentials
from farm.errors import InfrastructureError, InputError
from farm.files import CHUNK
from farm.images.windows import DELVEWHEEL_PYTHON, PLATFORM, WindowsWanted
from farm.progress import Progress
from farm.requirements.resolve import resolve
from farm.spec.locked_image import Download, LockedImage

_MANIFESTS = (
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
)


def lock_windows(declared: LockedImage, wanted: WindowsWanted, progress: Progress) -> LockedImage:
    base = _by_digest(str(declared.base), progress)
    packages: list[str] = []
    if version := wanted.parts.delvewheel:
        target = {"python": DELVEWHEEL_PYTHON, "platform": PLATFORM}
        packages += resolve([f"delvewheel=={version}"], **target, glibc=None, index=PackageIndex())
    downloads = [
        Download(name=name, url=url, sha256=_sha256(url, "*/*", f"windows.downloads.{name}", progress))
        for name, url in wanted.urls().items()
    ]
    pinned = {"base": base, "downloads": downloads, "python_packages": packages}
    return LockedImage.model_validate(declared.model_dump() | pinned)


def _by_digest(reference: str, progress: Progress) -> str:
    """An image's digest is that of its manifest."""
    if "@" in reference:
        return reference
    repository, tag = parse_repository_tag(reference)
    registry, path = resolve_repository_name(repository)
    scheme = "http" if registry.partition(":")[0] in ("localhost", "127.0.0.1") else "https"
    url = f"{scheme}://{registry}/v2/{path}/manifests/{tag or 'latest'}"
    try:
        return f"{repository}@sha256:{_sha256(url, ', '.join(_MANIFESTS), 'windows.base', progress)}"
    except InputError as error:
        advice = "Check the name. If the registry wants a login, write REPOSITORY@DIGEST."
        raise InputError(error.message, advice) from error


# Images that are locked by one command share most of their downloads.
@cache
def _sha256(url: str, accept: str, setting: str, progress: Progress) -> str:
    shown, digest = without_credentials(url), hashlib.sha256()
    retry = Retry(total=TRIES - 1, backoff_factor=0.25, status_forcelist=(429, 500, 502, 503, 504))
    headers = {"Accept": accept, "Accept-Encoding": "identity"}
    try:
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
            with session.get(url, stream=True, timeout=TIMEOUT, headers=headers) as reply:
                # A site that wants a login answers with a page, whose checksum would pin nothing of use.
                is_page = reply.headers.get("Content-Type", "").startswith("text/html")
                if not reply.ok or is_page:
                    answer = "a web page" if reply.ok else f"HTTP {reply.status_code}"
                    raise InputError(
                        f"{setting}: {shown} answers with {answer}.",
                        "Give another address in a definition that extends this one.",
                    )
                size = int(reply.headers.get("Content-Length", 0)) or None
                with progress.transfer(shown.rpartition("/")[2], size) as advance:
                    for chunk in reply.raw.stream(CHUNK, decode_content=False):
                        digest.update(chunk)
                        advance(len(chunk))
    except (requests.RequestException, HTTPError) as error:
        raise InfrastructureError(
            f"Could not download {shown} ({type(error).__name__}).",
            "Check the network, the proxy and REQUESTS_CA_BUNDLE, then run the command again.",
        ) from error
    return digest.hexdigest()
