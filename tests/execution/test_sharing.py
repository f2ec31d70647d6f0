"""A wheel serves other Pythons only where all else is equal, and a run has one wheel of each name."""

import re
import zipfile

import pytest

from farm.config.matrix.tables import Build
from farm.model.plan import CellPlan
from farm.planning.sharing import inputs_but_the_python
from tests.rigs.tiny import IMPORT, MAKE, script
from tests.rigs.waiting import while_running
from tests.run.cases import stages

PURE = f"{MAKE} --tag py3-none-any --text"
BY_PYTHON = f"{PURE} $MINOR"
BOTH = ["3.12", "3.13"]


def texts(farm, run):
    """`tiny.TEXT` of each cell, from the only wheel in its folder."""
    found = []
    for cell in run.cells:
        (path,) = farm.home.glob(f"store/runs/{run.json['run']}/{cell}/*.whl")
        with zipfile.ZipFile(path) as wheel:
            found.append(wheel.read("tiny.py").decode().split("'")[1])
    return found


def test_cells_whose_variables_differ_only_in_name_share_nothing(farm):
    axes = 'include = [{python = "3.12", avx = "1"}, {python = "3.13", lto = "1"}]'
    run = script(farm, f"{PURE} $FARM_AVX/$FARM_LTO", axes=axes, python=BOTH).submit()
    assert texts(farm, run) == ["1/", "/1"]


def test_a_shared_wheel_goes_when_sharing_does_and_comes_back_with_it(farm):
    assert texts(farm, script(farm, BY_PYTHON, python=BOTH).submit()) == ["12", "12"]
    apart = script(farm, BY_PYTHON, "share_wheels = false", python=BOTH).submit()
    assert texts(farm, apart) == ["12", "13"]
    assert [[w[-11:] for w in cell["warnings"]] for cell in apart.cells.values()] == [[], ["(same-name)"]]
    again = script(farm, BY_PYTHON, python=BOTH).submit()
    assert (texts(farm, again), again.json["machines"]) == (["12", "12"], [])
    alone = script(farm, BY_PYTHON, python=["3.13"]).submit()
    assert (texts(farm, alone), alone.cell["reused"]) == (["13"], True)


def test_a_stored_wheel_gives_way_to_an_older_pythons_and_is_tested_only_once(farm):
    script(farm, BY_PYTHON, IMPORT, python=["3.13"]).submit()
    run = script(farm, BY_PYTHON, IMPORT, python=BOTH).submit()
    assert texts(farm, run) == ["12", "12"]
    assert [stages(cell) for cell in run.cells.values()] == [["build", "test"], ["test"]]
    assert [cell["action"] for cell in farm("plan", "--json").cells.values()] == ["reuse", "reuse"]
    assert farm.submit().json["machines"] == []
    assert "==> test" in farm.log("cp313")


def test_builds_that_ran_side_by_side_end_with_one_wheel(farm):
    """The leader's wheel is for its own Python, so the others start together."""
    waits = ["echo begun", "when $MINOR 11 wait", "when $MINOR 12 wait never"]
    commands = [*waits, f"{BY_PYTHON} $(when $MINOR 10 echo --tag cp310-cp310-linux_x86_64)"]
    script(farm.sandbox("bubblewrap", "slots = 4"), commands, IMPORT, python=["3.10", "3.11", "3.12", "3.13"])
    process = farm.start("submit", "--json")
    while_running(process, lambda: list(farm.home.glob("store/runs/*/cp313*/result.json")), "3.13 has built")
    while_running(process, lambda: len(farm.pool.started()) == 4, "the others build")
    farm.pool.open()
    run = farm.wait(process)
    assert texts(farm, run) == ["10", "11", "11", "11"]
    assert [[span["outcome"] for span in cell["spans"]] for cell in run.cells.values()] == [
        ["passed", "passed"],
        ["passed", "passed"],
        ["stopped", "passed"],
        ["passed", "passed"],
    ]
    farm("publish", "latest", "--to", "../index")
    assert script(farm, commands, python=["3.13"]).submit().cell["notes"] == []


def test_requirements_must_be_the_same_releases_but_for_backports():
    def inputs(*files, requires=("tool",), **settings):
        return inputs_but_the_python(Build(**settings), requires, tuple(f"{file}.whl 00" for file in files))

    plain = inputs("tool-1-cp312-cp312-linux_x86_64")
    assert plain == inputs("tool-1-cp310-cp310-linux_x86_64", "tomli-2-py3-none-any", timeout="1h")
    assert plain != inputs("tool-2-cp312-cp312-linux_x86_64")
    assert plain != inputs("tool-1-py3-none-any", "six-1-py3-none-any")
    assert plain != inputs("tool-1-py3-none-any", "tomli-2-py3-none-any", requires=("tool", "tomli"))
    assert plain != inputs("tool-1-py3-none-any", env={"A": "b"})


@pytest.mark.parametrize(
    ("cache", "share_wheels", "little_to_share", "waits"),
    [
        ("on", "false", False, True),
        ("off", "true", False, True),
        ("off", "false", False, False),
        ("on", "true", True, False),
    ],
)
def test_the_oldest_python_goes_first_if_that_can_save_work(
    farm, monkeypatch, cache, share_wheels, little_to_share, waits
):
    monkeypatch.setattr(CellPlan, "little_to_share", property(lambda _: little_to_share, lambda *_: None))
    script(farm, rest=f"share_wheels = {share_wheels}", python=BOTH).submit(
        *["--no-cache"] * (cache == "off")
    )
    orders = re.findall(r": (Start|Compiled)\(cell='(cp\d+)", farm("logs", "latest", "--diagnostic").out)
    assert (orders.index(("Start", "cp313")) < orders.index(("Compiled", "cp312"))) != waits
