"""Any file, however it was saved and even if it is cut short, in pieces of bounded size."""

import codecs
import json
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

from farm.files import chunks_of
from farm.text import ESCAPE

CHUNK = 256 * 1024
# A line longer than a block is cut. This much is repeated, so that no cut hides a message.
_OVERLAP = 1024
_GZIP = b"\x1f\x8b"
_ESCAPE = re.compile(ESCAPE.encode())
_LARGEST_OBJECT = 16 * 1024 * 1024
_BETWEEN = re.compile(r"[\s,\[]*")


def read_chunks(path: Path) -> Iterator[bytes]:
    """`-` is standard input."""
    with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
        yield from chunks_of(file)


def peek(chunks: Iterable[bytes], count: int) -> tuple[bytes, Iterator[bytes]]:
    """The first bytes, and the whole stream still."""
    rest, head = iter(chunks), b""
    for chunk in rest:
        head += chunk
        if len(head) >= count:
            break
    return head[:count], chain([head], rest)


def decoded(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Undo gzip, and the UTF-16 in which PowerShell saves output."""
    head, stream = peek(_bounded(chunks), 2)
    head, stream = peek(_gunzipped(stream) if head == _GZIP else stream, 64)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif (head[1::2].count(0) > len(head) / 4) != (head[::2].count(0) > len(head) / 4):
        encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    else:
        return chain([next(stream).removeprefix(codecs.BOM_UTF8)], stream)
    return (text.encode() for text in codecs.iterdecode(stream, encoding, errors="replace"))


def blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A log in blocks of whole lines, without colour codes, and with LF for CRLF."""
    pending = bytearray()
    for chunk in decoded(chunks):
        pending += chunk
        if len(pending) < CHUNK:
            continue
        if end := pending.rfind(b"\n") + 1:
            yield _plain(bytes(pending[:end]))
            del pending[:end]
        else:
            yield _plain(bytes(pending))
            del pending[:-_OVERLAP]
    if pending:
        yield _plain(bytes(pending))


def _plain(block: bytes) -> bytes:
    if b"\x1b" in block:
        block = _ESCAPE.sub(b"", block)
    return block.replace(b"\r\n", b"\n") if b"\r" in block else block


def _bounded(chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        for start in range(0, len(chunk), CHUNK):
            yield chunk[start : start + CHUNK]


def _gunzipped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """As much as can be read: a build that was killed leaves its files cut short."""
    inflater = zlib.decompressobj(wbits=31)
    for chunk in chunks:
        while True:
            try:
                piece = inflater.decompress(chunk, CHUNK)
            except zlib.error:
                return
            yield piece
            chunk = inflater.unconsumed_tail
            if inflater.eof:
                chunk, inflater = inflater.unused_data, zlib.decompressobj(wbits=31)
            if not chunk and len(piece) < CHUNK:
                break


def json_objects(chunks: Iterable[bytes], inside: str | None = None) -> Iterator[dict[str, Any]]:
    """Those of a file of JSON lines or of one array, or those of the array under the key `inside`.

    Unlike a streaming parser, this goes on after a damaged or overlong object.
    """
    decode = json.JSONDecoder().raw_decode
    text = ""
    for piece in codecs.iterdecode(decoded(chunks), "utf-8", errors="replace"):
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
