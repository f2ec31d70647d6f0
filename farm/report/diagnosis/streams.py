"""Any file, however it was saved, as a stream of plain UTF-8 in pieces of bounded size."""

import codecs
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path

from farm.files import chunks_of

CHUNK = 256 * 1024
# A line longer than a block is cut. This much is repeated, so that no cut hides a message.
_OVERLAP = 1024
_GZIP = b"\x1f\x8b"
_ESCAPE = re.compile(rb"\x1b\[[0-?]{0,32}[@-~]|\x1b\][^\x07\x1b\n]{0,512}(?:\x07|\x1b\\)")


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
