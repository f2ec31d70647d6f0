"""The runner as one file, which travels with each job."""

import hashlib
import io
import zipfile
from functools import cache
from pathlib import Path

from farm.model.job import Job

_SOURCES = Path(__file__).parent / "runner"


@cache
def runner_program() -> bytes:
    files = {"__main__.py": b"from farm_runner.main import main\n\nmain()\n"}
    for path in sorted(_SOURCES.rglob("*.py"), key=Path.as_posix):
        # A checkout on Windows may have other line ends, and must give the same keys.
        name = path.relative_to(_SOURCES).as_posix()
        files[f"farm_runner/{name}"] = path.read_bytes().replace(b"\r\n", b"\n")
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files.items():
            member = zipfile.ZipInfo(name)
            member.create_system = 3
            archive.writestr(member, text)
    return content.getvalue()


@cache
def runner_digest() -> str:
    return hashlib.sha256(runner_program()).hexdigest()


def program_of(job: Job) -> bytes | None:
    """None if another version of wheelfarm planned the job. The store then has its runner."""
    return runner_program() if job.runner == runner_digest() else None
