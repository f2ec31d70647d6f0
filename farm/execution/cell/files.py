"""A cell's log and wheels: on the controller while it runs, and in the store."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from farm.execution.crash_points import Point, reached
from farm.execution.journal import is_running_here
from farm.files import CHUNK, is_intact, remove_tree, replacing, sha256_of_file
from farm.home import farm_home
from farm.model.records import Result, StoredFile
from farm.store.runs import LOG, TEXT, Damaged, Runs, cell_key

RESULT = "result.json"


def stored_file(path: Path, name: str | None = None) -> StoredFile:
    return StoredFile(name=name or path.name, sha256=sha256_of_file(path), size=path.stat().st_size)


class CellFiles:
    def __init__(self, runs: Runs, run: str, cell: str, folder: Path) -> None:
        self._runs, self._store, self._run, self._cell = runs, runs.store, run, cell
        self.folder = folder
        self.log = folder / LOG

    def key(self, name: str) -> str:
        return cell_key(self._run, self._cell, name)

    def log_size(self) -> int:
        return self.log.stat().st_size if self.log.exists() else 0

    def add_to_log(self, text: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            log.write(f"farm: {text}\n".encode(errors="replace"))

    def store_log(self) -> None:
        if self.log.exists():
            self._store.put(self.key(LOG), self.log, TEXT)

    def set_log_aside(self, start: int, name: str) -> None:
        """Move the log from `start` on, a lost attempt's part, into a stored file of its own."""
        aside, has_a_part = self.folder / name, self.log_size() > start
        # An earlier controller may have moved it just before it died.
        if not aside.exists():
            with replacing(aside) as copy:
                if has_a_part:
                    with self.log.open("rb") as log:
                        log.seek(start)
                        shutil.copyfileobj(log, copy, CHUNK)
        if has_a_part:
            os.truncate(self.log, start)
        self._store.put(self.key(name), aside, TEXT)
        reached(Point.LOG_SET_ASIDE)

    def store_build(self, key: str, result: Result, files: Path) -> None:
        """Store what a build made. Until that is done, the files wait where any later run finds them."""
        (files / RESULT).write_bytes(result.model_dump_json().encode())
        shutil.copyfile(self.log, files / LOG)
        waiting = self._waiting(key)
        waiting.parent.mkdir(parents=True, exist_ok=True)
        remove_tree(waiting)
        files.rename(waiting)
        reached(Point.BEFORE_UPLOAD)
        self._upload(key, result, waiting)

    def recover(self, key: str, only_ours: bool) -> Result | None:
        """Store a build of this key that was finished while the store was out of reach."""
        for waiting in sorted(unstored(key).glob("*")):
            try:
                result = Result.model_validate_json((waiting / RESULT).read_bytes())
                # Another controller on this machine may be storing it at this moment.
                is_free = not (only_ours or result.verifies or is_running_here(result.run))
                is_usable = (result.run == self._run or is_free) and all(
                    stored_file(waiting / file.name, file.name) == file for file in result.files
                )
            except (OSError, ValueError):
                continue
            if is_usable:
                self.folder.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(waiting / LOG, self.log)
                result = self.as_ours(result)
                self._upload(key, result, waiting)
                return result
        return None

    def _upload(self, key: str, result: Result, waiting: Path) -> None:
        for path in sorted(waiting.rglob("*")):
            name = path.relative_to(waiting).as_posix()
            if path.is_file() and name != RESULT:
                self._store.put(self.key(name), path, TEXT if name == LOG else None)
        self._runs.save_result(key, result)
        reached(Point.RESULT_STORED)
        for wheel in result.wheels:
            (waiting / wheel.name).replace(self.folder / wheel.name)
        _clear(waiting)

    def forget_waiting(self, key: str) -> None:
        """For a build that the store has whole."""
        _clear(self._waiting(key))

    def _waiting(self, key: str) -> Path:
        return unstored(key) / f"{self._run}-{self._cell}"

    def as_ours(self, result: Result) -> Result:
        return result.model_copy(update={"run": self._run, "cell": self._cell})

    def take_over(self, result: Result) -> None:
        """Copy another cell's files into this one's folder. Raises `Damaged` if a byte has changed."""
        for file in result.files:
            theirs = cell_key(result.run, result.cell, file.name)
            self._runs.check(theirs, file.sha256)
            if theirs != self.key(file.name) and not self._store.copy(theirs, self.key(file.name)):
                raise Damaged(f"{self._store.location(theirs)} is missing.")
            # An earlier controller may have had other bytes under this name.
            if (here := self.folder / file.name).is_file() and sha256_of_file(here) != file.sha256:
                here.unlink()

    def take_log(self, result: Result, whole: bool) -> None:
        """Take the log too: all of it, or only the build's part so that new tests can follow."""
        theirs = cell_key(result.run, result.cell, LOG)
        if whole and (theirs == self.key(LOG) or self._store.copy(theirs, self.key(LOG))):
            return
        with replacing(self.log) as log:
            left = result.log_size
            for chunk in self._store.open(theirs) or ():
                left -= log.write(chunk[:left])
                if not left:
                    break
        self.store_log()

    def wheels(self, result: Result) -> list[Path]:
        for wheel in result.wheels:
            if not is_intact(self.folder / wheel.name, wheel.sha256):
                self._runs.download(self.key(wheel.name), wheel.sha256, self.folder / wheel.name)
        return [self.folder / wheel.name for wheel in result.wheels]


def unstored(key: str) -> Path:
    return farm_home() / "unstored" / key


def _clear(waiting: Path) -> None:
    remove_tree(waiting)
    with suppress(OSError):
        waiting.parent.rmdir()
