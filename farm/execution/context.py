"""What the cells of a run have in common."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from farm.cache.session import CacheSession
from farm.errors import InfrastructureError, InputError
from farm.home import farm_images
from farm.intact import is_intact, matching_checksum, write_checksum
from farm.model.job import Job
from farm.model.plan import GPU_TEST, RunPlan
from farm.planning.pinning import Pinning
from farm.runner.places import Places
from farm.runner_program import program_of
from farm.sandboxes.base import Attempt, Sandbox
from farm.scheduling.events import Start
from farm.store.base import content_of
from farm.store.runs import Damaged, Runs, runner_key, source_key
from farm.wheels.signing import Signer

HOSTNAME, SECOND_HOSTNAME = "wheelfarm", "second-builder"
_PLACES = Places()


@dataclass
class RunContext:
    run: str
    plan: RunPlan
    runs: Runs
    folder: Path
    """The run's own, on the controller."""
    cache: CacheSession
    pinning: Pinning
    archives: Mapping[str, Callable[[], Path]] = field(default_factory=dict)
    """The sources that are at hand, by digest. Others come from the store."""
    signer: Signer | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def attempt(self, name: str, job: Job, order: Start, wheels: Sequence[Path], sandbox: Sandbox) -> Attempt:
        from farm.inputs.requirements.wheelhouse import fetch

        files = fetch(job.requirements, index=self.pinning.index)
        inputs = dict(zip(map(_PLACES.requirement, job.requirements), files, strict=True))
        if job.source:
            inputs[_PLACES.source_archive(job.source)] = self.source(job.source)
        if unset := [secret for secret in job.secrets if secret not in os.environ]:
            raise InputError(f"The secret {unset[0]} is not set.", "Export it first.")
        return Attempt(
            name=name,
            job=job,
            image=self.plan.images[job.image],
            runner=program_of(job) or b"".join(self.runs.checked(runner_key(job.runner), job.runner)),
            inputs={path.removeprefix(f"{_PLACES.inputs}/"): file for path, file in inputs.items()},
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
        for digest in {job.source for job in jobs if job.source in self.archives}:
            if digest and not store.stat(_checksum_key(digest)):
                archive = self.source(digest)
                store.put(source_key(digest), archive)
                # The checksum is the one from when the archive was made, so it never vouches for damage.
                if not (checksum := matching_checksum(archive)):
                    raise InfrastructureError(
                        f"{archive} changed while it was being stored.", "Run the command again."
                    )
                store.put(_checksum_key(digest), checksum.encode())
        for digest, job in {job.runner: job for job in jobs}.items():
            if (program := program_of(job)) and not store.stat(runner_key(digest)):
                store.put(runner_key(digest), program)

    def source(self, digest: str) -> Path:
        if digest in self.archives:
            return self.archives[digest]()
        path = farm_images() / "sources" / "stored" / f"{digest}.tar"
        with self._lock:
            if not matching_checksum(path):
                checksum = content_of(self.runs.store, _checksum_key(digest)).decode(errors="replace")
                try:
                    if not is_intact(path, checksum):
                        self.runs.download(source_key(digest), checksum, path)
                except Damaged:
                    # Without its checksum, the next submit stores the source again.
                    self.runs.store.delete([_checksum_key(digest)])
                    raise
                write_checksum(path, checksum)
        return path


def _checksum_key(digest: str) -> str:
    return f"{source_key(digest)}.sha256"
