"""Nothing is built or tested twice, and nothing damaged is used again."""

import json
import os
import time

from tests.rigs.tiny import MAKE, script
from tests.run.cases import cases, run_


def test_plan_says_which_part_of_the_key_changed(farm):
    def changed():
        return farm("plan", "--json").cell["changed"]

    assert script(farm)("plan", "--json").cell["why"] == "never built"
    assert not list(farm.home.glob("store/*/*"))
    farm.submit()
    assert script(farm, rest="timeout = '1h'")("plan", "--json").cell["action"] == "reuse"
    script(farm, f"{MAKE} --text other")
    assert changed() == ["steps"]
    script(farm, rest="env = { A = 'b' }")
    assert changed() == ["environment"]
    script(farm, rest="image = 'linux-cu129'")
    assert changed()[0] == "image"
    script(farm).write("new.txt", "")
    assert "changed since the last run: source" in farm("plan").out


def test_a_changed_byte_is_caught_by_fetch_and_never_reused(farm):
    first = script(farm).submit()
    (wheel,) = farm.home.glob("store/runs/*/*/*.whl")
    wheel.write_bytes(wheel.read_bytes()[:-1] + b"!")
    assert "has changed" in farm("fetch", "latest", "-o", "../out", expect=1).err
    assert not list(farm.project.glob("../out/*/*.whl"))
    again = farm.submit()
    assert (again.cell["reused"], again.digests) == (False, first.digests)


def test_a_pure_wheel_is_shared_unless_the_build_looks_at_the_python(farm):
    pure = f"{MAKE} --tag py3-none-any"
    settings = {
        "same": run_(pure),
        "named": run_(f"{pure} --text $FARM_PYTHON"),
        "apart": run_(pure) + "\nbuild.share_wheels = false",
        "old": run_(f"{pure} --metadata 'Requires-Python: <3.13'"),
    }
    cases(farm, settings, python=["3.12", "3.13"])
    shared = [name for name, cell in farm.submit().cells.items() if cell["shared_from"]]
    assert shared == ["cp313-cpu-same-linux_x86_64"]
    farm.write("build.sh", "echo $FARM_PYTHON")
    run = script(farm, f"{pure} --text $MINOR", python=["3.12", "3.13"]).submit()
    assert len(set(map(tuple, run.digests.values()))) == 2


def test_the_longest_cell_of_the_last_run_starts_first(farm):
    by_case = cases(farm.sandbox("bubblewrap", "slots = 1"), {"short": "", "long": run_("sleep 600", MAKE)})
    for first in ("short", "long"):
        cells = by_case(farm.submit("--rebuild"))
        assert min(cells, key=lambda name: cells[name]["spans"][0]["started"]) == first


def test_records_with_unknown_fields_open_and_a_newer_format_is_named(farm):
    run = script(farm).submit().json["run"]
    path = farm.home / "store/runs" / run / "run.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"later": 1}))
    assert farm("status", run[:20], "--json").json["status"] == "passed"
    path.write_text(json.dumps(record | {"schema": 2}))
    assert "Upgrade wheelfarm" in farm("status", run, expect=2).err


def test_fetching_into_the_project_changes_no_key_and_resume_leaves_a_whole_run_alone(farm):
    run = script(farm).submit().json
    farm("fetch", "latest")
    assert farm("plan", "--json").cell["action"] == "reuse"
    assert farm("resume", "latest", "--json").json["ended"] == run["ended"]
    farm.write("wheelhouse/notes.txt", "the user's own")
    assert farm("plan", "--json").cell["action"] == "build"


def test_the_farms_own_files_in_the_project_change_no_key(farm):
    script(farm).submit("--junit", "results/ci/junit.xml", "--markdown", "summary.md")
    farm("report", "latest")
    farm("fetch", "latest", "-o", "out")
    farm("report", "latest", "-o", "out/index.html", "--links", ".")
    farm.write("images/other.toml", 'extends = "linux"')
    farm("images", "lock")
    assert farm("plan", "--json").cell["action"] == "reuse"
    for name in ("images/labels.toml", "images/other-tool.lock", "registry.lock", "report.html"):
        own = farm.write(name, "colour = 'red'")
        assert farm("plan", "--json").cell["changed"] == ["source"]
        own.unlink()
    farm.write("README.md", "# Tiny\n")
    farm("resume", "latest", "--markdown", "README.md")
    assert "| passed |" in (farm.project / "README.md").read_text()
    assert farm("plan", "--json").cell["changed"] == ["source"]


def test_a_rebuild_that_differed_is_remembered_when_the_wheel_is_reused(farm):
    script(farm, f"{MAKE} --text $NUMBER").submit("--verify", expect=1)
    assert [farm.submit().cell["verdict"] for _ in range(2)] == ["different"] * 2


def test_gc_applies_the_retention_and_keeps_what_later_runs_use(farm):
    script(farm).write("only-in-the-first", "")
    farm.submit()
    (farm.project / "only-in-the-first").unlink()
    farm.submit()
    long_ago = time.time() - 10 * 86400
    for path in farm.home.glob("store/**/*"):
        if path.name == "run.json":
            path.write_text(json.dumps(json.loads(path.read_text()) | {"updated": long_ago}))
        os.utime(path, (long_ago, long_ago))
    kept = farm.submit().json["run"]
    farm.sandbox("bubblewrap", "[store]\nretention = '7d'")
    assert (
        len(farm("gc", "--dry-run", "--json").json["removed"])
        == len(farm("gc", "--json").json["removed"])
        == 2
    )
    assert [run["run"] for run in farm("status", "--json").json["runs"]] == [kept]
    assert (
        len(list(farm.home.glob("store/results/*"))) == len(list(farm.home.glob("store/sources/*.tar"))) == 1
    )
    assert farm.submit().cell["reused"]
