"""What real jobs share. tests/execution/test_sharing.py has the rules."""

import json

import pytest

from tests.execution.test_sharing import BOTH, PURE, texts
from tests.rigs.tiny import IMPORT, script
from tests.run.cases import stages

pytestmark = pytest.mark.real


def test_the_oldest_pythons_pure_wheel_is_tested_on_both(farm):
    by_python = f"{PURE} $(python -c 'import sys; print(sys.version_info[1])')"
    run = script(farm, by_python, IMPORT, python=BOTH).submit()
    assert texts(farm, run) == ["12", "12"]
    assert [stages(cell) for cell in run.cells.values()] == [["build", "test"], ["test"]]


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
