"""A nightly build is an ordinary one, whose wheels then get a version such as `1.2.0.dev20261225`."""

from dataclasses import replace

from farm.model.job import Job, Step
from farm.recipes.context import Context
from farm.runner_program import program_for


def as_nightly(job: Job, context: Context, date: str) -> Job:
    step = Step("version", context.runner("version", date), cwd=context.places.root)
    steps, env = (*job.steps, step), {**job.env, "FARM_NIGHTLY": date}
    program = program_for("windows" if context.is_windows else "linux", steps, bool(job.bazel))
    return replace(job, steps=steps, env=env, runner=program.digest, runner_key=program.key)
