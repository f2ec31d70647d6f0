"""What a recipe is given, and what it has to answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from farm.config.matrix.cells import Cell
from farm.model.image import Image
from farm.model.job import Step
from farm.platforms.base import System
from farm.runner.places import Places


class Project(Protocol):
    """The source, as far as recipes may look at it."""

    def __hash__(self) -> int: ...

    @property
    def digest(self) -> str: ...

    @property
    def epoch(self) -> int: ...

    @property
    def subdirectory(self) -> str: ...

    def names(self) -> list[str]:
        """Every file of the source."""

    def read(self, path: str) -> bytes | None:
        """A file of the folder in which commands run."""


@dataclass(frozen=True)
class Context:
    cell: Cell
    image: Image
    project: Project

    @property
    def system(self) -> System:
        return self.cell.target.system

    @property
    def places(self) -> Places:
        return _places(self.image.job_root)

    @property
    def python(self) -> str:
        """The cell's Python itself, outside the job's virtual environment."""
        return self.image.pythons[self.cell.python]

    def runner(self, *arguments: str) -> tuple[str, ...]:
        """One of the runner's own commands, which the user's variables must not disturb."""
        return self.python, "-I", self.places.runner, *arguments


_places = cache(Places)
Complain = Callable[[str, str], None]
"""Takes a setting of `[build]` and what is wrong with it."""


class Recipe(Protocol):
    def check(self, context: Context, complain: Complain) -> None:
        """Refuse settings that cannot work."""

    def requires(self, context: Context) -> tuple[str, ...]:
        """The Python packages that the steps need, besides `build.requires`."""

    def default_test(self, cell: Cell) -> list[str]:
        """The test commands of a cell that has none."""

    def steps(self, context: Context) -> list[Step]:
        """What runs between `build.before` and `build.run`."""
