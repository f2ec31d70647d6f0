"""A wheel serves other Pythons only where all else is equal, and a run has one wheel of each name."""

import json
import zipfile

from farm.config.matrix.tables import Build
from farm.planning.sharing import inputs_but_the_python
from tests.rigs.tiny import IMPORT, MAKE, script
from tests.rigs.waiting import while_running
from tests.run.cases import stages

PURE = f"{MAKE} --tag py3-none-any --text"
BY_PYTHON = f"{PURE} $(python -c 'import sys; print(sys.version_info[1])')"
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
    run = script(farm, f"{PURE} ${{FARM_AVX:-0}}${{FARM_LTO:-0}}", axes=axes, python=BOTH).submit()
    assert texts(farm, run) == ["10", "01"]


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


def test_builds_that_ran_side_by_side_end_with_one_wheel(farm, gate):
    """With the cache off, a past wheel for one Python tells the cells not to wait for each other."""
    farm.sandbox("bubblewrap", 'slots = 3\n[cache]\nmode = "off"')
    pythons = ["3.11", "3.12", "3.13"]
    script(farm, python=pythons).submit()
    farm.write("first.sh", f"echo begun\n{gate.wait}\n")
    waits = "case $(python -V) in *3.11*) sh first.sh ;; *3.12*) echo begun; sleep 600 ;; esac"
    process = script(farm, [waits, BY_PYTHON], IMPORT, python=pythons).start("submit", "--json")
    while_running(process, lambda: len(list(farm.home.glob("store/results/*"))) == 4, "3.13 has built")
    while_running(process, lambda: farm.running_log().count("\nbegun") == 2, "the others build")
    gate.open()
    run = farm.wait(process)
    assert texts(farm, run) == ["11", "11", "11"]
    assert [[span["outcome"] for span in cell["spans"]] for cell in run.cells.values()] == [
        ["passed", "passed"],
        ["stopped", "passed"],
        ["passed", "passed"],
    ]
    farm("publish", "latest", "--to", "../index")
    assert script(farm, [waits, BY_PYTHON], python=["3.13"]).submit().cell["notes"] == []


def test_requirements_must_be_the_same_releases_but_for_backports():
    def inputs(*files, requires=("tool",), **settings):
        return inputs_but_the_python(Build(**settings), requires, tuple(f"{file}.whl 00" for file in files))

    plain = inputs("tool-1-cp312-cp312-linux_x86_64")
    assert plain == inputs("tool-1-cp310-cp310-linux_x86_64", "tomli-2-py3-none-any", timeout="1h")
    assert plain != inputs("tool-2-cp312-cp312-linux_x86_64")
    assert plain != inputs("tool-1-py3-none-any", "six-1-py3-none-any")
    assert plain != inputs("tool-1-py3-none-any", "tomli-2-py3-none-any", requires=("tool", "tomli"))
    assert plain != inputs("tool-1-py3-none-any", env={"A": "b"})


def test_listing_a_file_for_tests_never_changes_the_build(farm):
    farm.write("checks/text", "first")
    rest = f"[test]\nfiles = ['checks', 'make_wheel.py']\nrun = {json.dumps('cat checks/text')}"
    assert texts(farm, script(farm, f"{PURE} $(cat checks/text)", rest).submit()) == ["first"]
    farm.write("checks/text", "second")
    assert texts(farm, farm.submit()) == ["second"]
    script(farm, f"{PURE} $(ls checks | wc -l)", "[test]\nfiles = 'checks'").submit()
    farm.write("checks/text", "third")
    assert farm.submit().cell["reused"]
    farm.write("checks/more", "")
    assert texts(farm, farm.submit()) == ["2"]
