"""Where wheels, logs and records are kept: a folder, S3 or Google Cloud Storage."""

from pathlib import Path

from farm.config.settings import StoreConfig
from farm.errors import InputError
from farm.home import farm_home
from farm.store.base import Place, Store
from farm.store.folder import FolderStore

__all__ = ["Store", "open_store"]


def open_store(config: StoreConfig, base: Path, place: type[Place] = Place) -> Store:
    """The store that the settings name. A relative folder starts at `base`. Nothing is contacted yet."""
    if config.url is None:
        return FolderStore(farm_home() / "store")
    scheme, is_url, rest = config.url.partition("://")
    if not is_url:
        return FolderStore(base / _expanded(config.url))
    if scheme == "file":
        return FolderStore(_file_url_path(config.url))
    if scheme == "s3":
        from farm.store.s3 import S3Store

        return S3Store(place.parse(scheme, rest, config.endpoint), config.region, config.profile)
    if scheme == "gs":
        from farm.store.gcs import GcsStore

        return GcsStore(place.parse(scheme, rest, config.endpoint))
    raise InputError(
        f"store.url starts with {scheme}://, which is no kind of store.",
        "Use s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or a folder. A server's address goes in store.endpoint.",
    )


def _expanded(folder: str) -> Path:
    try:
        return Path(folder).expanduser()
    except RuntimeError:
        raise InputError(f"store.url {folder!r} is in no known home.", "Write the path in full.") from None


def _file_url_path(url: str) -> Path:
    from urllib.request import url2pathname

    if not url.startswith("file:///"):
        raise InputError("store.url is a file URL with a host.", "Write file:///PATH, or only the path.")
    return Path(url2pathname(url.removeprefix("file://")))
