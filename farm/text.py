"""Text that others wrote: decoding it, and making it fit to be shown, with no secrets in its URLs."""

import json
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit

ESCAPE = r"\x1b\[[0-?]{0,64}[ -/]{0,2}[@-~]|\x1b\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)"
"""A terminal's colour or cursor code, or a title or link. None spans lines."""
_UNPRINTABLE = re.compile(rf"{ESCAPE}|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
CUT = "[...]"


def decode(data: bytes, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Raises `UnicodeDecodeError`."""
    return data.decode(json.detect_encoding(data), errors)


def read_text(path: Path, errors: str = "strict") -> str:
    return with_lf(decode(path.read_bytes(), errors))


def with_lf(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)


def printable(text: str) -> str:
    """Another program's words without the control codes that could steer the user's terminal."""
    return _UNPRINTABLE.sub("", text)


def shortened(text: str, most: int) -> str:
    """The middle goes, since an error starts with its place and ends with its cause."""
    if len(text) <= most:
        return text
    half = (most - len(CUT) - 2) // 2
    return f"{text[:half]} {CUT} {text[-half:]}"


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
