"""Remove old runs from the store, and what only they used."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath

from farm.model.records import RunRecord
from farm.store.base import content_of
from farm.store.runs import Runs


def expired_runs(runs: Runs, before: float, is_alive: Callable[[RunRecord], bool]) -> list[str]:
    """A run that may still have a machine is kept, since its record is what `farm cancel` goes by."""
    return [
        record.run
        for record in runs.latest(len(runs.ids()), verifications=True)
        if record.updated < before and not is_alive(record) and not record.unreleased
    ]


def remove_runs(runs: Runs, doomed: list[str], before: float) -> None:
    """Pointers go before what they point to, and a run's record goes last, so this can be repeated."""
    store = runs.store
    if not doomed:
        return

    def is_doomed(key: str) -> bool:
        result = runs.result(PurePosixPath(key).stem)
        return not result or result.run in doomed

    # A result is written again by each run that uses it, so a newer one is in a run that stays.
    old = [entry.key for entry in store.entries("results") if entry.modified < before]
    with ThreadPoolExecutor(16) as workers:
        store.delete([key for key, gone in zip(old, workers.map(is_doomed, old), strict=True) if gone])
    for run in doomed:
        keys = [entry.key for entry in store.entries(f"runs/{run}")]
        store.delete(key for key in keys if key != f"runs/{run}/run.json")
        store.delete([f"runs/{run}/run.json"])
    _remove_unused_inputs(runs, before)


def _remove_unused_inputs(runs: Runs, before: float) -> None:
    store = runs.store
    folders = ("sources", "runners", "nightlies")
    unused = {entry.key for folder in folders for entry in store.entries(folder) if entry.modified < before}
    for run in runs.ids():
        if not unused:
            return
        # Looking for the digests in the text also works for a plan of a newer format.
        plan = content_of(store, f"runs/{run}/plan.json") + content_of(store, f"runs/{run}/run.json")
        unused = {key for key in unused if PurePosixPath(key).name.partition(".")[0].encode() not in plan}
    # A checksum says that its source is whole, so it goes first.
    store.delete(sorted(unused, reverse=True))
