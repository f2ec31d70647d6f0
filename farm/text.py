"""Text that others wrote: decoding it, and making it fit to be shown."""

import json
import re
from pathlib import Path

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
