"""What builds write: logs, events, Bazel's timings and its cache's entries."""

import gzip
import json
import math
import socket
import struct
import zlib
from dataclasses import asdict
from pathlib import Path

from hypothesis import example, given
from hypothesis import strategies as st

from farm.cache.disk import Disk
from farm.cache.results import is_complete
from farm.execution.cell.log_watch import LogWatch
from farm.report.diagnosis import explain_failure, explain_slowness
from farm.report.diagnosis.streams import decoded, json_objects
from farm.report.text import duration, size
from farm.runner.control.tunnel import _OPEN as OPEN
from farm.runner.control.tunnel import Multiplexer
from farm.runner.linux.compile_inputs import assembler_reads_files
from farm.runner.protocol import LOG, Built, CcacheCounted, Note, StepBegan, encode
from farm.sandboxes.output import parts
from farm.text import printable
from tests.cache.messages import digest, field
from tests.properties.inputs import damaged, folder_with, in_pieces, seeded, sizes, words
from tests.rigs.files import sha256
from tests.rigs.programs import ROOT

LOGS = [path.read_bytes()[:2000] for path in sorted(ROOT.glob("tests/diagnosis/logs/*.log"))]
logs = words(
    *("error: ", "warning: ", "farm: ", "==> ", "Killed", "No space left on device", "\x1b[31m", "\r", "\n"),
    *(
        "\nINFO: Elapsed time: ",
        "s, Critical Path: ",
        "\nINFO: 3 processes: ",
        "2 local",
        "1 remote cache hit",
    ),
    *("\n[1 / 2]", ".\n", "0", "1,5", "9", "s", ", "),
).map(str.encode) | damaged(*LOGS)


@seeded
@given(logs, sizes)
def test_a_logs_first_error_is_the_same_in_any_pieces_and_is_safe_to_show(log, piece):
    failure = explain_failure([log])
    assert explain_failure(in_pieces(log, piece)) == failure
    if failure:
        assert failure.first_error in failure.context
        assert all(line == printable(line) for line in failure.context)
        assert 1 <= failure.line <= log.count(b"\n") + 1


@seeded
@given(logs, sizes)
def test_progress_and_cache_hits_are_the_same_in_any_pieces(log, piece):
    whole, cut = LogWatch(), LogWatch()
    whole.feed(log)
    for part in in_pieces(log, piece):
        cut.feed(part)
    assert (cut.progress, cut.cache) == (whole.progress, whole.cache)


@seeded
@given(st.text(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]), st.integers(0, 200), sizes)
def test_a_packed_log_is_read_as_far_as_it_goes(text, encoding, length, piece):
    text = f"{'a log ' * 11}{text}"
    packed = gzip.compress(text.encode(encoding))
    assert b"".join(decoded(in_pieces(packed, piece))).decode() == text
    if len(zlib.decompressobj(31).decompress(packed[:length])) >= 64:
        start = b"".join(decoded(in_pieces(packed[:length], piece))).decode(errors="replace")
        assert start.startswith("a log")
        assert text.startswith(start.rstrip("\ufffd"))


figures = st.sampled_from(
    [0, 1, -1, 5e6, 1e-320, 1e308, 10**400, math.nan, math.inf, "1", "2s", "x", None, [], {}]
)
documents = st.dictionaries(st.text('a"{\\\n\xe9', max_size=3), st.sampled_from([1, "}\n{", [{}], {"a": []}]))


@seeded
@given(st.lists(documents, max_size=4), st.sampled_from([None, 1]), sizes)
def test_json_objects_are_found_in_any_layout_and_pieces(objects, indent, piece):
    layouts = [
        ("\n".join(json.dumps(each, indent=indent) for each in objects), None),
        (json.dumps(objects, indent=indent, ensure_ascii=False), "list"),
        (json.dumps({"other": {}, "list": objects}, indent=indent), "list"),
    ]
    for text, inside in layouts:
        assert list(json_objects(in_pieces(text.encode(), piece), inside)) == objects


def having(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def timed(**times):
    return {"buildMetrics": {"timingMetrics": times}}


TIMES = ("wallTimeInMs", "criticalPathTime", "actionsExecutionStartInMs", "executionPhaseTimeInMs")
runners = st.lists(
    having(name=st.sampled_from(["total", "local", "disk cache hit", 1]), count=figures), max_size=3
)
metrics = having(
    timingMetrics=having(**dict.fromkeys(TIMES, figures)), actionSummary=having(runnerCount=runners)
)
spans = st.fixed_dictionaries(
    {
        "cat": st.sampled_from(["action processing", "critical path component"]),
        "name": st.sampled_from(["a", "Memory usage (total)", "\x1b[31m", 1]),
        "ph": st.sampled_from("XC"),
        "ts": figures,
        "dur": figures,
        "args": having(**{"system memory": figures}),
    }
)


@seeded
@given(logs, st.lists(having(buildMetrics=metrics), max_size=2), st.lists(spans, max_size=3))
@example(b"", [timed(wallTimeInMs=-5)], [])
@example(b"", [timed(wallTimeInMs=5000, criticalPathTime="1e-320s")], [])
@example(b"", [timed(wallTimeInMs=5, criticalPathTime="1s", actionsExecutionStartInMs=-1000)], [])
def test_any_timings_give_no_verdict_or_one_that_can_be_shown(log, events, profile):
    slowness = explain_slowness(
        [log], events=[json.dumps(events).encode()], profile=[json.dumps(profile).encode()], memory=1 << 30
    )
    if slowness:
        json.dumps(asdict(slowness), allow_nan=False)
        assert not duration(slowness.elapsed).startswith("-")
        assert size(slowness.peak_memory or 0)
        assert slowness.advice == printable(slowness.advice)


counts = st.integers(0, 10**12)
events = st.one_of(
    st.builds(StepBegan, st.text(), counts),
    st.builds(Built, st.lists(st.text(), max_size=2)),
    st.builds(Note, st.text()),
    st.builds(CcacheCounted, counts, counts),
)
noise = words('["Note",', '["Built",', '["StepBegan",', '{"text":', '"a"', "1e999", "null", *"[]{},")


@seeded
@given(st.lists(events, max_size=3), noise, sizes)
def test_events_arrive_whole_after_any_line_and_never_from_the_log(sent, before, piece):
    lines = "".join(f"{encode([type(event).__name__, event])}\n" for event in sent).encode()
    frames = [(LOG + 1, part) for part in in_pieces(f"{before}\n".encode() + lines, piece)]
    heard = list(parts(frames))
    assert list(map(encode, heard[len(heard) - len(sent) :])) == list(map(encode, sent))
    assert b"".join(parts([(LOG, lines)])) == lines
    for event in heard:
        assert LogWatch().feed(event)


BLOB = b"compiled"
RESULT = field(2, field(1, b"a.o") + field(2, digest(BLOB))) + field(6, digest(BLOB))


@seeded
@given(damaged(RESULT) | st.binary(min_size=1))
def test_a_cached_result_is_withheld_only_for_a_blob_that_is_missing(result):
    with folder_with({"result": result}) as folder, (folder / "result").open("rb") as stream:
        disk = Disk(folder / "cache", 1 << 20)
        without = is_complete(stream, disk, len(result))
        assert not (without and result == RESULT)
        Path(disk.blob(sha256(BLOB))).parent.mkdir(parents=True, exist_ok=True)
        Path(disk.blob(sha256(BLOB))).write_bytes(BLOB)
        assert is_complete(stream, disk, len(result)) >= (without or result == RESULT)


@seeded
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.binary(max_size=3))), st.binary(), sizes)
def test_a_tunnels_frames_are_answered_alike_in_any_pieces(frames, rest, piece):
    data = (
        b"".join(struct.pack(">IBI", number, kind, len(body)) + body for number, kind, body in frames) + rest
    )
    whole, cut = [], []
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        Multiplexer(whole.append).serve([data], refusing.getsockname()[1])
        Multiplexer(cut.append).serve(in_pieces(data, piece), refusing.getsockname()[1])
    assert cut == whole
    assert len(whole) >= sum(kind == OPEN for _, kind, _ in frames)


source = words("asm", "__asm__ volatile", '(".text")', '\n# 1 "a.c"\n', ".inc", *'();"\\R \n')


@seeded
@given(source, st.sampled_from([".incbin", ".include", '.inc" "bin', ".\\x69ncbin", ".MACRO"]))
@example("struct wasm " + "a" * 60 + ";", ".incbin")
def test_an_assemblers_directive_is_noticed_before_any_source(text, directive):
    assert assembler_reads_files(f'asm("{directive} x");{text}'.encode())
    assert assembler_reads_files(text.encode()) <= ("asm" in text or ".inc" in text)
