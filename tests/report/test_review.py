"""Verdicts, slowdowns and estimates, in the terminal and on the page."""

import re
from types import SimpleNamespace

import pytest

from farm.progress import Display, shown_by
from farm.report import watch
from farm.report.review import review
from farm.report.summary import summary
from farm.report.watch import Watch
from tests.report.stored_runs import EARLIER, RUN, START, built, put_bazel_files, put_build, save, store_of
from tests.rigs.tiny import MAKE, script

VALUES = {"python": "3.12", "accelerator": "cpu", "platform": "linux_x86_64"}
BAZEL = {"hits": 4, "misses": 6, "bazel": {"hits": 4, "misses": 6}}


def summary_of(runs):
    run = runs.run(RUN)
    return summary(run, runs, review(run, runs, runs.history("demo"), run.cells))


@pytest.mark.parametrize(
    ("shape", "peak", "verdict"),
    [("wide", 2, "more cores"), ("chain", 2, "one long chain"), ("wide", 15, "memory is short")],
)
def test_the_summary_has_the_verdict(farm, shape, peak, verdict):
    runs, cell = store_of(farm), built(VALUES, "m", START, 30, cache=BAZEL, peak_memory=peak << 30)
    put_bazel_files(runs, cell, shape)
    save(runs, [cell], [], {})
    assert f"{cell.id}: {verdict}. " in summary_of(runs)


def test_a_slower_cell_shows_what_grew_and_what_changed(farm, browser):
    runs, cell = store_of(farm), built(VALUES, "m", START, 900, cache=BAZEL)
    put_build(runs, EARLIER, cell, {"Compiling tile.cc": 20, "Compiling large.cc": 200})
    put_build(
        runs,
        RUN,
        cell,
        {"Compiling tile.cc": 610, "Compiling large.cc": 200, "Compiling <new>.cc": 9},
        image="b",
    )
    save(runs, [cell], [], {cell.id: [290, 2000, 310, 300]})
    said = summary_of(runs)
    assert "much slower. Its build took 15m00s, where 5m05s is usual." in said
    assert f"Changed in its key since run {EARLIER}: image. Cache hits fell from 90% to 40%." in said
    assert re.findall(r"(\S+) -> +(\S+)  Compiling (\S+)", said) == [
        ("20.0s", "10m10s", "tile.cc"),
        ("0.0s", "9.0s", "<new>.cc"),
    ]
    farm("report", RUN)
    browser.open(farm.project / "report.html")
    assert browser.each("#slower-than-before .action") == ["Compiling tile.cc", "Compiling <new>.cc"]


def test_without_bazel_the_steps_are_compared(farm):
    runs, cell = store_of(farm), built(VALUES, "m", START, 100, step_seconds={"prepare": 1, "build": 99})
    runs.save_cell(EARLIER, cell.model_copy(update={"step_seconds": {"prepare": 1, "build": 9}}))
    save(runs, [cell], [], {cell.id: [10]})
    assert re.findall(r"-> +(.*)", summary_of(runs)) == ["1m39s  the step build"]


@pytest.mark.parametrize(("earlier", "seconds"), [([], 900), ([700, 100, 700], 900), ([2], 15)])
def test_a_first_build_or_a_small_change_is_no_slowdown(farm, earlier, seconds):
    runs, cell = store_of(farm), built(VALUES, "m", START, seconds)
    save(runs, [cell], [], {cell.id: earlier})
    assert "slower" not in summary_of(runs)


def test_damaged_files_cost_only_their_findings(fake_farm):
    runs, cell = store_of(fake_farm), built(VALUES, "m", START, 900, cache=BAZEL)
    save(runs, [cell], [], {cell.id: [100]})
    for name in ("bazel.profile.gz", "bazel.events.json", "result.json"):
        runs.store.put(f"runs/{RUN}/{cell.id}/{name}", b"\x1f\x8b{nonsense")
    runs.store.put(f"runs/{RUN}/review.json", b"nonsense")
    fake_farm("report", RUN)
    assert "Slower than before" in (fake_farm.project / "report.html").read_text(encoding="utf-8")


class Table(Display):
    def show_table(self, header, rows):
        self.rows = [dict(zip(header, row, strict=True)) for row in rows]
        return True


@pytest.mark.parametrize(("ago", "estimate"), [(3600, "about 4h00m left"), (20_000, "past the usual 5h00m")])
def test_the_live_table_estimates_from_earlier_runs(farm, monkeypatch, ago, estimate):
    monkeypatch.setattr(watch, "time", SimpleNamespace(time=lambda: START + ago))
    runs, cell = store_of(farm), built(VALUES, "m", START, 0, status="running")
    new = built(VALUES | {"python": "3.13"}, "m", START, 0, status="running")
    save(runs, [cell, new], [], {cell.id: [17_000, 18_000, 40_000]})
    going = cell.model_copy(update={"spans": [cell.spans[0].model_copy(update={"ended": None})]})
    with shown_by(table := Table()):
        Watch(runs)(runs.run(RUN).model_copy(update={"cells": [going, new]}))
    assert [row["estimate"] for row in table.rows] == [estimate, ""]


def test_a_second_run_has_an_estimate_in_its_lines(fake_farm):
    script(fake_farm, ["sleep 60", MAKE])
    estimate = re.compile(r"about \S+ left|past the usual")
    assert not estimate.search(fake_farm("submit").err)
    assert estimate.search(fake_farm("submit", "--rebuild").err)
