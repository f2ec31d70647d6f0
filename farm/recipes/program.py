"""The runner as one file, which travels with each job."""

import hashlib
import io
import zipfile
from functools import cache
from pathlib import Path

_SOURCES = Path(__file__).parent.parent / "runner"


@cache
def runner_program() -> bytes:
    files = {"__main__.py": b"from farm_runner.main import main\n\nmain()\n"}
    for path in sorted(_SOURCES.glob("*.py"), key=lambda path: path.name):
        # A checkout on Windows may have other line ends, and must give the same keys.
        files[f"farm_runner/{path.name}"] = path.read_bytes().replace(b"\r\n", b"\n")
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
