"""What was learnt about a folder's files last time, so that they need not be read again."""

import json
from contextlib import suppress
from pathlib import Path

from farm.intact import read_with_digest, write_with_digest


def read_memo(file: Path) -> dict[str, str]:
    """Empty if the file is missing or damaged."""
    with suppress(OSError, ValueError):
        return dict(json.loads(read_with_digest(file)))
    return {}


def write_memo(file: Path, facts: dict[str, str]) -> None:
    with suppress(OSError):
        write_with_digest(file, json.dumps(facts).encode())
