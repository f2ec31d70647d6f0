"""A test's job, which is whole only when there are wheels to test."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from farm.model.job import Job, Wanted
from farm.model.plan import CellPlan, RunPlan, Stage
from farm.model.records import Result
from farm.recipes.jobs import wanted

Found = TypeVar("Found")


def test_job(
    plan: RunPlan,
    cell: CellPlan,
    stage: Stage,
    result: Result,
    pin: Callable[[Wanted], tuple[str, ...] | None],
) -> Job | None:
    """The stage's job for these wheels. None if `pin` does not know what they and the tests need."""
    image = plan.images[stage.job.image]
    pins = pin(wanted([*stage.requires, *result.dependencies], cell.values["python"], image, installs=True))
    wheels = {wheel.name: wheel.sha256 for wheel in result.wheels}
    return None if pins is None else replace(stage.job, requirements=pins, wheels=wheels)


def test_key(stage: Stage, job: Job) -> str:
    """The same commands are another test where they have a GPU."""
    return f"{stage.name}-{job.key}"


def stored_result(look_up: Callable[[str], Found | None], cell: CellPlan) -> Found | None:
    """What is stored for the cell's build, also from before an edit to test files that it does not read."""
    return look_up(cell.build.job.key) or (
        look_up(cell.key_without_tests) if cell.key_without_tests else None
    )
