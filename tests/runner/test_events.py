"""What the controller learns of a job comes from its events, and not from what it prints."""

import subprocess
import sys
import tarfile

import pytest

from farm.execution.cell.log_watch import LogWatch
from farm.model.job import Job, Limits, Step
from farm.retries import retrying
from farm.runner.protocol import EVENTS, LOG, Built, Cache, CcacheCounted, Note, Server, StepBegan
from farm.runner_program import program_for
from farm.sandboxes.base import Attempt, read_result
from farm.sandboxes.output import parts, through_cuts
from tests.rigs.programs import ROOT
from tests.rigs.servers import free_port
from tests.rigs.tiny import MAKE, script

LOOKALIKES = """farm: built docs
farm: using cached config
farm: note: made up
farm: ccache: 5 hits, 6 misses
==> running tests
["Built", {"wheels": ["docs"]}]
"""


def run_and_follow(root, runner, code, **settings):
    """The log and the events of a job whose one step is that Python code."""
    step = Step("build", (sys.executable, "-c", code))
    job = Job(
        image="image",
        runner="",
        python=sys.executable,
        source=None,
        requirements=(),
        steps=(step,),
        cwd=str(root),
        env={"PATH": ""},
        limits=Limits(600, 600),
    )
    files = Attempt("name", job, None, runner, {}, [], 1, 1 << 30, 1 << 30, **settings).job_files()
    (root / "job").mkdir()
    for name, content in files.items():
        (root / "job" / name).write_bytes(content)
    argv = [sys.executable, "-I", root / "job/runner.pyz"]
    subprocess.run([*argv, "execute"], check=True)
    assert read_result(root / "collect").status == "passed"
    followed = subprocess.run([*argv, "follow", "0"], capture_output=True, check=True)
    return list(parts([(LOG, followed.stdout), (EVENTS, followed.stderr)]))


def watched(*fed):
    watch = LogWatch()
    for part in fed:
        watch.feed(part)
    return watch


def dead_cache():
    server = Server(f"http://127.0.0.1:{free_port()}", "Bearer hunter2", secrets=["hunter2"])
    return Cache(server, server, read_only=False, required=False)


def test_nothing_that_a_build_prints_is_an_event(tmp_path):
    code = f"import os; [os.write(stream, {LOOKALIKES.encode()}) for stream in (1, 2)]"
    log, *events = run_and_follow(tmp_path, program_for("linux", [], False).content, code)
    assert log.decode() == "==> build\n" + 2 * LOOKALIKES
    assert list(map(repr, events)) == [repr(StepBegan("build", 0))]
    watch = watched(*events, log)
    assert (watch.step, watch.built, watch.notes, watch.cache.hits) == ("build", [], {}, 0)


@pytest.mark.real
def test_nor_does_it_reach_the_cells_record(farm):
    farm.write("noise.txt", LOOKALIKES)
    cell = script(farm, ["cat noise.txt; cat noise.txt >&2", MAKE]).submit().cell
    assert (cell["notes"], cell["cache"]["hits"]) == ([], 0)
    assert farm.log().count(LOOKALIKES) == 2


def test_a_note_is_in_both_and_masked_in_both(tmp_path):
    program = program_for("linux", [], False).content
    log, note, _ = run_and_follow(tmp_path, program, "", cache=dead_cache(), secrets={"HOST": "127.0.0.1"})
    assert note.text.startswith("went on without the cache: ***:")
    assert log.decode() == f"farm: {note.text}\n==> build\n"


def test_a_released_runner_reads_todays_settings_and_has_no_events(tmp_path):
    with tarfile.open(ROOT / "tests/released/0.1.0.tar.xz") as archive:
        (member,) = (member for member in archive if member.name.endswith(".pyz"))
        runner = archive.extractfile(member).read()
    (log,) = run_and_follow(tmp_path, runner, "print('hunter2')", cache=dead_cache())
    assert log.startswith(b"farm: went on without the cache: ")
    assert log.endswith(b"==> build\n***\n")


def test_only_whole_and_well_typed_lines_are_events():
    lines = [b'["Note", {"text": 1}]', b'["Other", {}]', b"A warning", b"7", b"[" * 10**5, b'["Note", {"te']
    frames = [(EVENTS, b"\n".join(lines)), (LOG, b""), (EVENTS, b'xt": "kept"}]\n["Note", {"text": "cut"}]')]
    assert list(map(repr, parts(frames))) == [repr(Note("kept"))]
    flood = [(EVENTS, b'["Note", {"text": "%s"}]\n' % (b"x" * 300_000))] * 100
    assert len(list(parts(flood))) == 3


def test_after_a_cut_the_log_goes_on_and_no_event_comes_twice():
    def read(offset):
        yield from (Note("first"), b"abcd"[offset : offset + 2])
        if not offset:
            raise ConnectionError
        yield Built(["a.whl"])

    followed = through_cuts(read, 0, retrying(ConnectionError, tries=2, pause=0))
    assert list(followed) == [Note("first"), b"ab", b"cd", Built(["a.whl"])]


@pytest.mark.parametrize("late", [False, True])
def test_bazels_progress_ends_with_its_step_whichever_arrives_first(late):
    log, began = b"==> build\n[3 / 4] Compiling\n", StepBegan("build", 0)
    assert watched(*[began, log][:: -1 if late else 1]).progress == "3 / 4"
    watch = watched(began, *[StepBegan("repair", len(log)), log][:: -1 if late else 1], began)
    assert (watch.step, watch.progress) == ("repair", None)


def test_hits_are_summed_from_bazels_output_and_ccaches_event():
    summary = b"INFO: 12 processes: 7 remote cache hit, 3 internal, 2 linux-sandbox.\n"
    cache = watched(summary, CcacheCounted(1, 4), CcacheCounted(-1, 10**30)).cache
    assert (cache.hits, cache.misses, cache.bazel.hits, cache.ccache.misses) == (8, 6, 7, 4)
