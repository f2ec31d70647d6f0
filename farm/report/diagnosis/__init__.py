"""Why a build failed, and why it was slow. Every input is read once, in constant memory."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from farm.errors import InputError
from farm.report.diagnosis.failure import Failure, FailureSearch
from farm.report.diagnosis.slowness import Slowness, Timings, from_events, from_log, from_profile, judge
from farm.report.diagnosis.streams import blocks, decoded, json_objects, peek, read_chunks

_KEEP = 10
_EVENTS = re.compile(rb'\s*\{\s*"id"\s*:\s*\{')
_PROFILE = re.compile(rb'\s*(?:\{.*"traceEvents"|\[\s*\{.*"ph"\s*:)', re.DOTALL)
_NAMES = {"events": "a file from --build_event_json_file", "profile": "a file from --profile"}


def explain_failure(chunks: Iterable[bytes]) -> Failure | None:
    """None when the last step of the log shows no error."""
    search = FailureSearch()
    for block in blocks(chunks):
        search.feed(block)
    return search.result()


def explain_slowness(
    log: Iterable[bytes] | None = None,
    *,
    events: Iterable[bytes] | None = None,
    profile: Iterable[bytes] | None = None,
    peak_memory: int | None = None,
    memory: int | None = None,
    keep: int = _KEEP,
) -> Slowness | None:
    """None when no input has Bazel's timings. Damaged inputs count as far as they can be read.

    `memory` is what the build was allowed, and `peak_memory` what it was seen to use, if that is known
    better than the profile knows it. `keep` is how many of the slowest actions are listed.
    """
    sources = [from_events(json_objects(events or ())), from_log(blocks(log or ()))]
    return judge(
        [Timings(peak_memory=peak_memory), *sources, from_profile(profile or (), keep)], memory, keep
    )


def explain_files(
    file: Path, *, events: Path | None, profile: Path | None, memory: int | None
) -> tuple[Failure | None, Slowness | None]:
    """Each file is told by its content. It is opened and read once, so it may be a pipe."""
    kind, chunks = _open(file)
    streams = {kind: chunks}
    for wanted, path in (("events", events), ("profile", profile)):
        if path:
            found, streams[wanted] = _open(path)
            if found != wanted:
                raise InputError(
                    f"--{wanted}: {path} is not {_NAMES[wanted]}.", "Give the file that Bazel wrote."
                )

    search = FailureSearch()
    closing = from_log(search.watching(blocks(streams.get("log", ()))))
    stream = json_objects(streams.get("events", ()))
    reported = from_events(stream if "log" in streams else _searching_console(stream, search))
    profiled = from_profile(streams.get("profile", ()), _KEEP)
    return search.result(), judge([reported, closing, profiled], memory, _KEEP)


def _open(path: Path) -> tuple[str, Iterator[bytes]]:
    try:
        head, chunks = peek(decoded(read_chunks(path)), 4096)
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}.", "Give a build log, or Bazel's events or profile."
        ) from error
    if head.startswith((b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")):
        raise InputError(
            f"{path} is an archive that the farm cannot read.", "Unpack it, and give the log inside."
        )
    return "events" if _EVENTS.match(head) else "profile" if _PROFILE.match(head) else "log", chunks


def _searching_console(events: Iterable[dict[str, Any]], search: FailureSearch) -> Iterator[dict[str, Any]]:
    """Events carry a copy of what Bazel printed, which stands in for a log."""
    for event in events:
        progress = event.get("progress")
        if isinstance(progress, dict) and isinstance(text := progress.get("stderr"), str):
            for block in blocks([text.encode(errors="replace")]):
                search.feed(block)
        yield event
