"""A running job's log and events, over a connection that may break."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, get_args

from pydantic import TypeAdapter

from farm.runner.protocol import LOG, Event

Part = bytes | Event

_KINDS = {kind.__name__: TypeAdapter[Event](kind, config={"defer_build": True}) for kind in get_args(Event)}
_MOST_EVENT_BYTES = 1 << 20


def parts(frames: Iterable[tuple[int, bytes]]) -> Iterator[Part]:
    """Lines that are no events are left out, such as the warnings of the Python that reads them."""
    unfinished, size = b"", 0
    for channel, data in frames:
        if channel == LOG:
            yield from filter(None, [data])
        elif (size := size + len(data)) <= _MOST_EVENT_BYTES:
            *lines, unfinished = (unfinished + data).split(b"\n")
            for line in lines:
                with suppress(ValueError, TypeError, KeyError, RecursionError):
                    kind, fields = json.loads(line)
                    yield _KINDS[kind].validate_json(json.dumps(fields))


def through_cuts(
    read: Callable[[int], Iterator[Part]], offset: int, persist: Callable[[Callable[[], Any]], Any]
) -> Iterator[Part]:
    """When `persist` tries again, `read` starts anew from where the log had got to. Each event comes once."""
    reading: Iterator[Part] | None = None
    heard: set[str] = set()

    def next_part() -> Part | None:
        nonlocal reading
        parts, reading = reading or read(offset), None
        part = next((part for part in parts if isinstance(part, bytes) or repr(part) not in heard), None)
        reading = parts
        return part

    try:
        while part := persist(next_part):
            if isinstance(part, bytes):
                offset += len(part)
            else:
                heard.add(repr(part))
            yield part
    finally:
        # This closes the connection, without waiting for the garbage collector.
        reading = None
