"""What the cells of a run have in common."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from farm.cache.session import CacheSession
from farm.errors import InputError
from farm.inputs.base import staged
from farm.inputs.source.stored import Sources
from farm.model.job import Job
from farm.model.plan import GPU_TEST, RunPlan
from farm.planning.pinning import Pinning
from farm.runner_program import program_of
from farm.sandboxes.base import Attempt, Sandbox
from farm.scheduling.events import Start
from farm.store.runs import Runs, runner_key
from farm.wheels.signing import Signer

HOSTNAME, SECOND_HOSTNAME = "wheelfarm", "second-builder"


@dataclass
class RunContext:
    run: str
    plan: RunPlan
    runs: Runs
    cache: CacheSession
    pinning: Pinning
    sources: Sources
    signer: Signer | None

    def attempt(self, name: str, job: Job, order: Start, wheels: Sequence[Path], sandbox: Sandbox) -> Attempt:
        if unset := [secret for secret in job.secrets if secret not in os.environ]:
            raise InputError(f"The secret {unset[0]} is not set.", "Export it first.")
        return Attempt(
            name=name,
            job=job,
            image=self.plan.images[job.image],
            runner=program_of(job) or b"".join(self.runs.checked(runner_key(job.runner), job.runner)),
            inputs=staged(job, {"source": self.sources, "requirements": self.pinning}),
            wheels=wheels,
            cpus=order.cpus,
            memory=order.memory,
            memory_limit=order.memory_limit,
            first_cpu=order.first_cpu,
            gpu=order.stage == GPU_TEST,
            hostname=SECOND_HOSTNAME if self.plan.verifies else HOSTNAME,
            # Tests have no business writing to the cache.
            cache=None if job.wheels else self.cache.for_job(sandbox.forward_port),
            secrets={secret: os.environ[secret] for secret in job.secrets},
        )

    def store_inputs(self, jobs: Sequence[Job]) -> None:
        """With these in the store, a run can be resumed or built again without its checkout."""
        store = self.runs.store
        for digest in {job.source for job in jobs if job.source}:
            self.sources.store(digest)
        for digest, job in {job.runner: job for job in jobs}.items():
            if (program := program_of(job)) and not store.stat(runner_key(digest)):
                store.put(runner_key(digest), program)
