"""The audit of finished wheels. It fails what cannot be right, and warns of what is probably wrong."""

from pathlib import Path

from pydantic import ValidationError

from farm.errors import CheckFailed
from farm.files import CHUNK
from farm.model.records import Flaw, Record

AUDIT_CHECKS = (
    "abi3",
    "does-not-load",
    "executable-stack",
    "image-path",
    "lost-extension",
    "march-native",
    "metadata",
    "name",
    "other-python",
    "private-cxx-runtime",
    "run-path",
    "same-name",
    "same-place",
    "version",
)


class Bundled(Record):
    """A library that repair copied into a wheel."""

    member: str
    package: str | None = None
    """The image's package that it is from."""


class Facts(Record):
    """What a job has found out about its own wheels."""

    flaws: list[Flaw] = []
    bundled: list[Bundled] = []
    project_files: dict[str, str] = {}
    test_files_unread: bool = False


def read_facts(collected: Path) -> Facts:
    """The runner of a run that an older wheelfarm started writes none."""
    try:
        with (collected / "facts.json").open("rb") as stream:
            return Facts.model_validate_json(stream.read(8 * CHUNK))
    except FileNotFoundError:
        return Facts()
    except ValidationError:
        raise CheckFailed("the job's report on its wheels is damaged, so they cannot be audited") from None
