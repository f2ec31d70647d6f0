"""A running job's log and events over a connection that may break, and how long that is waited for."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar, get_args

from pydantic import TypeAdapter

from farm.retries import retrying
from farm.runner.protocol import LOG, Event

T = TypeVar("T")
Part = bytes | Event

_KINDS = {kind.__name__: TypeAdapter[Event](kind, config={"defer_build": True}) for kind in get_args(Event)}
_MOST_EVENT_BYTES = 1 << 20


@dataclass
class Patience:
    seconds: float
    is_gone: Callable[[], bool] = lambda: False
    """Ends the wait early."""

    def persist(self, call: Callable[[], T], is_cut: Callable[[BaseException], bool]) -> T:
        """The seconds count from the first cut, since the call itself may take longer."""
        since = None

        def is_worth_waiting(fault: BaseException) -> bool:
            nonlocal since
            if not is_cut(fault):
                return False
            since = since or time.monotonic()
            if time.monotonic() >= since + self.seconds or self.is_gone():
                # The calls that clean up need not wait as long again.
                self.seconds = 0
            return self.seconds > 0

        return retrying(Exception, when=is_worth_waiting, longest_pause=0.5)(call)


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
