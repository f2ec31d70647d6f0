"""What the code under test tells the user."""

from contextlib import contextmanager

import pytest

from farm.progress import Display, shown_by


class Told(Display):
    def __init__(self):
        self.notes, self.warnings = [], []
        self.note, self.warn = self.notes.append, self.warnings.append
        self.done = self.total = 0

    @contextmanager
    def transfer(self, label, total):
        self.total += total or 0
        yield lambda count: setattr(self, "done", self.done + count)


@pytest.fixture
def told():
    with shown_by(display := Told()):
        yield display
