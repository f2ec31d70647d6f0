"""A cell takes only the steps that the design's diagram shows."""

import re

import pytest

from farm.execution.cell.state import NEXT, CellState, Phase
from farm.model.records import CellRecord
from tests.rigs.programs import ROOT


def test_the_diagram_has_exactly_the_steps_that_the_code_allows():
    drawn = re.findall(r"^ +([A-Z]+) --> ([A-Z]+):", (ROOT / "docs/design.md").read_text(), re.MULTILINE)
    assert set(drawn) == {(phase.name, then.name) for phase in Phase for then in NEXT[phase]}


def test_a_cell_without_wheels_cannot_be_tested():
    with pytest.raises(AssertionError, match="cannot lead to"):
        CellState("run", CellRecord(id="cell"), None, None, None).enter(Phase.TESTING)
