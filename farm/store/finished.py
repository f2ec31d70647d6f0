"""A finished run's files in the store."""

from collections.abc import Iterable

from farm.errors import InputError
from farm.model.records import CellRecord, RunRecord, StoredFile
from farm.store.runs import Damaged, Runs, cell_key


def require_finished(record: RunRecord) -> None:
    if record.verifies:
        raise InputError(
            f"{record.run} is a verification.", f"Name the run that it checks, {record.verifies}."
        )
    if not record.ended:
        raise InputError(
            f"The run {record.run} has not ended.",
            f"Wait for it, or if its controller is gone, run `farm resume {record.run}`.",
        )


def damage(runs: Runs, run: str, cell: CellRecord, files: Iterable[StoredFile]) -> list[str]:
    """What is wrong with those of the files that no longer have their recorded bytes."""
    found = []
    for file in files:
        try:
            runs.check(cell_key(run, cell.id, file.name), file.sha256)
        except Damaged as error:
            found.append(error.message)
    return found
