"""The one way to run git, and the questions that are put to it."""

import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from farm.errors import InputError
from farm.files import chunks_of, read_up_to
from farm.text import scrubbed

# A git hook sets these, and they would point every command at the hook's repository.
_INHERITED = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|PREFIX|NAMESPACE|GRAFT_FILE|SHALLOW_FILE|\w*OBJECT_DIR\w+|\w+_PATHSPECS)"
)
_SETTINGS = {
    "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
    # Grafts and replacements would give a commit other parents or files than its id stands for.
    "GIT_GRAFT_FILE": "",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}


class GitFailed(InputError):
    def __init__(self, folder: Path, stderr: bytes) -> None:
        words = " ".join(stderr.decode(errors="replace").split())
        self.reason = scrubbed(words)
        super().__init__(f"git failed in {folder}: {self.reason}", "Repair that, then run the command again.")


def decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


@contextmanager
def _running(folder: Path, arguments: Iterable[str], lines: Iterable[str]) -> Iterator[IO[bytes]]:
    inherited = {name: value for name, value in os.environ.items() if not _INHERITED.fullmatch(name)}
    # Files, since with three pipes either side could wait for the other for ever.
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
        stdin.writelines(encode(f"{line}\n") for line in lines)
        stdin.seek(0)
        try:
            process = subprocess.Popen(
                ["git", "-C", str(folder), *arguments],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=inherited | _SETTINGS,
            )
        except FileNotFoundError:
            raise InputError("The source is in git, which is not installed.", "Install git.") from None
        with process:
            assert process.stdout
            try:
                yield process.stdout
            except BaseException:
                process.terminate()
                raise
        if process.returncode:
            stderr.seek(0)
            raise GitFailed(folder, stderr.read())


def git(folder: Path, *arguments: str, lines: Iterable[str] = ()) -> str:
    """What the command prints. `lines` are its standard input."""
    with _running(folder, arguments, lines) as output:
        return decode(output.read())


def output_of(folder: Path, *arguments: str) -> Iterator[bytes]:
    """What the command prints, in pieces."""
    with _running(folder, arguments, ()) as output:
        yield from chunks_of(output)


def records(folder: Path, *arguments: str) -> list[str]:
    """The output of a command that was given `-z`."""
    return git(folder, *arguments).split("\0")[:-1]


def submodules(folder: Path, *where: str) -> dict[str, dict[str, str]]:
    """The settings of each that has a path, by its name. `where` points `git config` at a `.gitmodules`."""
    modules: dict[str, dict[str, str]] = {}
    for record in records(folder, "config", "-z", "--list", *where):
        name, _, value = record.partition("\n")
        module, _, key = name.removeprefix("submodule.").rpartition(".")
        modules.setdefault(module, {})[key] = value
    return {name: settings for name, settings in modules.items() if "path" in settings}


def find_commit(folder: Path, name: str) -> str | None:
    answer = git(folder, "cat-file", "--batch-check", lines=[f"{name}^{{commit}}"]).split()
    return answer[0] if answer[1:2] == ["commit"] else None


def commit_time(folder: Path, commit: str) -> int:
    return int(git(folder, "rev-list", "--timestamp", "--max-count=1", commit, "--").split()[0])


def list_tree(folder: Path, commit: str) -> dict[str, tuple[int, str]]:
    """The mode and object id of each file, link and submodule that the commit has below `folder`."""
    listed = {}
    for record in records(folder, "ls-tree", "-rz", commit):
        facts, _, path = record.partition("\t")
        mode, _, object_id = facts.split()
        listed[path] = (int(mode, 8), object_id)
    return listed


def walk_tree(folder: Path, commit: str) -> Iterator[tuple[str, int]]:
    """The path and size of all that a commit holds, folders too, as git comes to them."""
    with _running(folder, ["ls-tree", "-rtlz", "--full-tree", commit], ()) as output:
        rest = b""
        for chunk in chunks_of(output):
            *whole, rest = (rest + chunk).split(b"\0")
            for record in whole:
                facts, _, path = record.partition(b"\t")
                size = facts.split()[3]
                yield decode(path), int(size) if size.isdigit() else 0


def read_objects(folder: Path, object_ids: Iterable[str]) -> Iterator[tuple[str, int, Iterator[bytes]]]:
    """The type, size and bytes of each object. Use up one object's bytes before taking the next.

    Bytes that do not match their id fail after the last of them.
    """
    with _running(folder, ["cat-file", "--batch"], object_ids) as output:
        while header := output.readline():
            if len(header.split()) != 3:
                raise GitFailed(folder, b"object " + header)
            object_id, kind, size = header.decode().split()
            yield kind, int(size), _checked(folder, object_id, kind, int(size), output)
            output.read(1)


def blob_id(size: int, chunks: Iterable[bytes], like: str) -> str:
    """The id that git gives these bytes, in a repository whose ids are like that one."""
    digest = _object_digest("blob", size, like)
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def _object_digest(kind: str, size: int, like: str) -> "hashlib._Hash":
    algorithm = hashlib.sha1 if len(like) == 40 else hashlib.sha256
    return algorithm(f"{kind} {size}\0".encode(), usedforsecurity=False)


def _checked(folder: Path, object_id: str, kind: str, size: int, output: IO[bytes]) -> Iterator[bytes]:
    digest = _object_digest(kind, size, object_id)
    for chunk in read_up_to(output, size):
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != object_id:
        raise InputError(
            f"The object {object_id} in the repository {folder} is damaged.",
            "Clone the repository again. If that folder is in FARM_IMAGES, delete it.",
        )


@dataclass(frozen=True)
class History:
    """The facts about a commit from which a build's `.git` is made."""

    repository: Path
    commit: str
    tags: Mapping[str, str]
    """The object id of each tag that the commit descends from, by its full name."""
    shallow: list[str]
    """The ancestors whose parents a shallow clone lacks."""
    changed: Mapping[str, int]
    """The present mode of each tracked path that differs from the commit. 0 if it is gone."""
    ignored: Sequence[str] = ()
    """The names of the changed submodules that `.gitmodules` tells git to ignore."""

    @property
    def facts(self) -> list[object]:
        return [self.commit, self.tags, self.shallow, self.changed, *self.ignored]


def read_history(
    repository: Path, commit: str, changed: Mapping[str, int], ignored: Sequence[str] = ()
) -> History:
    listed = git(
        repository, "for-each-ref", f"--merged={commit}", "--format=%(refname) %(objectname)", "refs/tags"
    )
    tags = dict(line.split(" ") for line in listed.split("\n") if line)
    boundary = repository / git(repository, "rev-parse", "--git-path", "shallow").rstrip("\n")
    shallow = []
    if boundary.exists():
        roots = git(repository, "rev-list", "--max-parents=0", commit, "--").split()
        shallow = sorted(set(roots).intersection(boundary.read_text().split()))
    return History(repository, commit, tags, shallow, changed, ignored)
