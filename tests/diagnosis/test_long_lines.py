"""A long line keeps its end, and shows where it is cut."""

import pytest

from farm.execution.cell.log_watch import LogWatch
from farm.model.records import History, RunRecord
from farm.report.diagnosis import explain_failure
from farm.report.review import review
from farm.runner.protocol import Note
from farm.store.folder import FolderStore
from farm.store.runs import LOG, Runs, cell_key
from tests.report.stored_runs import RUN, built

START, END = "ERROR: error loading package '':", "Label 'x' is invalid"


def long_line(length):
    return f"{START} {'at /a.bzl ' * (length // 10)}{END}"


@pytest.mark.parametrize("length", [500, 1500, 5000, 50_000, 900_000])
def test_the_first_error_keeps_both_ends(length):
    failure = explain_failure([f"before\n{long_line(length)}\nafter\n".encode()])
    assert failure.first_error.startswith(START)
    assert failure.first_error.endswith(END)
    assert ("[...]" in failure.first_error) == (length > 3000)
    assert failure.context == ["before", failure.first_error, "after"]


def test_an_error_far_into_a_line_shows_that_its_start_is_cut():
    failure = explain_failure([f"{'x ' * 5000}: error: the cause\n".encode()])
    assert failure.first_error.startswith("[...] ")
    assert failure.first_error.endswith("error: the cause")


@pytest.mark.parametrize("length", [500, 5000, 50_000])
def test_the_end_of_a_failed_cells_log_keeps_it_too(tmp_path, length):
    runs, cell = Runs(FolderStore(tmp_path)), built({"python": "3.12"}, "m", 1, 1, status="failed")
    runs.store.put(cell_key(RUN, cell.id, LOG), long_line(length).encode())
    run = RunRecord(run=RUN, started=1, updated=1)
    (line,) = review(run, runs, History(), [cell]).failures[cell.id].tail
    assert line.endswith(END)
    assert line.startswith(START if length < 50_000 else "[...] ")
    assert ("[...]" in line) == (length > 1000)


def test_so_does_a_note():
    watch = LogWatch()
    watch.feed(Note(long_line(1000)))
    (note,) = watch.notes
    assert note.endswith(END)
    assert "[...]" in note
