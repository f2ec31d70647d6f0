"""The facts about a commit from which a build's `.git` is made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from farm.inputs.source.git.command import git


@dataclass(frozen=True)
class History:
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
