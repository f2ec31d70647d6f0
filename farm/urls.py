"""Keep the secrets in addresses out of messages and records."""

import re
from contextlib import suppress
from urllib.parse import urlsplit, urlunsplit


def without_credentials(url: str) -> str:
    """The URL as it may appear in messages and records: no password, and no query, which may be a token."""
    parts = urlsplit(url)
    if not parts.netloc:
        return url
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def scrubbed(text: str) -> str:
    """The same for every URL in another program's words."""
    return re.sub(r"(?<=://)[^/\s]*@|\?[^\s']+", "", text)


def is_plain_url(text: str) -> bool:
    """Whether it is an HTTP server's address, with nothing in it that could be a secret."""
    with suppress(ValueError):
        url = urlsplit(text)
        plain = not re.search(r"[@?#\s]", text)
        return plain and url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    return False
