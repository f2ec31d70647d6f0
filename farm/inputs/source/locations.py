"""Where a source lies, as its user wrote it."""

from pathlib import Path
from urllib.parse import urlsplit

from farm.errors import InputError
from farm.files import user_path
from farm.text import without_credentials


def local_path(location: str, base: Path) -> Path:
    """The place that a path or a `file:` URL names."""
    if location.lower().startswith("file:"):
        from urllib.request import url2pathname

        location = url2pathname(urlsplit(location).path)
    return user_path(location, base).absolute()


def public_url(url: str, where: str) -> str:
    try:
        return without_credentials(url)
    except ValueError:
        raise InputError(f"{where}: This is not a valid address.", "Check its host and port.") from None
