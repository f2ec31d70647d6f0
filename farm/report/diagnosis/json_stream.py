"""The objects of a JSON file that is too large to load, and may be cut short."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from farm.report.diagnosis.streams import decoded

_LARGEST_OBJECT = 16 * 1024 * 1024
_BETWEEN = re.compile(r"[\s,\[]*")


def objects(chunks: Iterable[bytes], inside: str | None = None) -> Iterator[dict[str, Any]]:
    """Those of a file of JSON lines or of one array, or those of the array under the key `inside`."""
    decode = json.JSONDecoder().raw_decode
    pieces = codecs.iterdecode(decoded(chunks), "utf-8", errors="replace")
    text = ""
    for piece in pieces:
        text += piece
        if inside and text.lstrip().startswith("{"):
            if not (key := re.search(rf'"{inside}"\s*:', text)):
                if len(text) > _LARGEST_OBJECT:
                    return
                continue
            text = text[key.end() :]
        if text.strip():
            inside = None
        at = 0
        while True:
            at = between.end() if (between := _BETWEEN.match(text, at)) else at
            if not text.startswith("{", at):
                break
            try:
                found, at = decode(text, at)
            except (ValueError, RecursionError):
                break  # The rest of the object is in the next piece.
            yield found
        text = text[at:]
        if len(text) > _LARGEST_OBJECT or not text.startswith("{"):
            # Give this one up. Bazel starts each object on a line of its own.
            text = text[start + 1 :] if (start := text.find("\n{")) >= 0 else ""
