"""A nightly build is an ordinary one, whose wheels then get a version such as `1.2.0.dev20261225`."""

from dataclasses import replace

from farm.model.job import Job, Step
from farm.recipes.context import Context


def as_nightly(job: Job, context: Context, date: str) -> Job:
    step = Step("version", context.runner("wheels.version", date), cwd=context.places.root)
    return replace(job, steps=(*job.steps, step), env={**job.env, "FARM_NIGHTLY": date})
