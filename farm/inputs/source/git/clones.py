"""A source that is a commit of a git repository, by way of a bare clone in the cache."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from farm import progress
from farm.errors import FarmError, InfrastructureError, InputError, did_you_mean, ignoring
from farm.files import remove_tree, sha256_of_data, state_of, write_atomically
from farm.inputs.source.git import command
from farm.inputs.source.git.command import GitFailed, decode, find_commit, git, submodules
from farm.inputs.source.locations import local_path, public_url
from farm.inputs.source.spool import SpoolWriter, spooled
from farm.inputs.source.trees import LINK, SUBMODULE, Entry, Origin, Tree, file_mode

_FULL_ID = re.compile(r"[0-9a-f]{40}")
_BAD_REF = re.compile(r"^[-+/]|^@$|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{")
_REMOTE = re.compile(r"(?!file:)[^/\\]{2,}:", re.IGNORECASE)
_NETWORK_FAULT = re.compile(
    r"resolve (host|proxy)|connect to|timed out|Connection (refused|reset|closed)|early EOF|RPC failed"
    r"|hung up|error: (5\d\d|429)|No space left|TLS|SSL",
    re.IGNORECASE,
)
_NO_SUCH_REF = re.compile(r"couldn't find remote ref|not our ref|unadvertised object|invalid refspec")
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:")
_FETCH = (
    *("-c", "gc.autoDetach=false", "-c", "maintenance.autoDetach=false"),
    *("-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=300"),
    *("fetch", "--quiet", "--prune", "--update-shallow", "--no-recurse-submodules", "--no-write-fetch-head"),
)


def from_git(url: str, ref: str | None, metadata: bool, base: Path, cache: Path) -> Tree:
    if ref and _BAD_REF.search(ref):
        raise InputError(f"source.ref: {ref!r} is not allowed.", "Give a branch, a tag or a commit's id.")
    remote = is_remote(url)
    clone = _Clone(url if remote else str(local_path(url, base)), cache)
    with clone.locked():
        commit = clone.update(ref or "HEAD")
        history = command.read_history(clone.folder, commit, {}) if metadata else None

    def fill(writer: SpoolWriter) -> None:
        writer.time = command.commit_time(clone.folder, commit)
        _add_commit(writer, clone, commit, "")

    spool = spooled(cache, commit, "source.git", fill)
    origin: Origin = {"kind": "git", "commit": commit, "dirty": False}
    if remote:
        origin["url"] = clone.shown
    if ref:
        origin["ref"] = ref
    return Tree(spool.entries, spool.chunks, spool.time, origin, repository_label(clone.shown), history)


def is_remote(url: str) -> bool:
    return bool(_REMOTE.match(url))


def repository_label(url: str) -> str:
    return re.split(r"[/\\:]", url.rstrip("/").removesuffix(".git").rstrip("/\\"))[-1]


@dataclass(frozen=True)
class _Clone:
    """The URL is given to each fetch and is not saved, as it may hold a password."""

    url: str
    cache: Path

    @property
    def shown(self) -> str:
        return public_url(self.url, "source.git")

    @property
    def folder(self) -> Path:
        return self.cache / "git" / f"{sha256_of_data(self.shown)[:32]}.git"

    @contextmanager
    def locked(self) -> Iterator[None]:
        from filelock import FileLock

        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder.with_suffix(".lock")), _checked(self.folder):
            # A git that was killed leaves its locks behind.
            for stale in chain(self.folder.glob("*.lock"), self.folder.glob("refs/**/*.lock")):
                stale.unlink()
            git(self.folder, "init", "--quiet", "--bare", "--template=")
            yield

    def update(self, ref: str) -> str:
        """The commit that `ref` names now. Even for a fixed commit, a new tag can change the version."""
        try:
            self._fetch("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        except InfrastructureError as error:
            if not (_FULL_ID.fullmatch(ref) and (commit := find_commit(self.folder, ref))):
                raise
            progress.warn(f"{error.message} Using the tags that were fetched before.")
            return commit
        if ref != "HEAD" and (commit := find_commit(self.folder, ref)):
            return commit
        # HEAD, a pull request's ref, or a commit on no branch. Its own name keeps a moved one from lingering.
        kept_as = f"refs/asked/{sha256_of_data(ref)}"
        if self._fetch(f"+{ref}:{kept_as}") and (commit := find_commit(self.folder, kept_as)):
            return commit
        names = git(self.folder, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads", "refs/tags")
        raise InputError(
            f"source.ref: {self.shown} has no branch, tag or commit {ref!r}.",
            did_you_mean(ref, names.split()) or "Push a commit to it.",
        )

    def _fetch(self, *refspecs: str) -> bool:
        if self.url.startswith("-"):
            raise InputError(f"source.git: {self.shown!r} is not a repository.", "Give a URL or a folder.")
        try:
            git(self.folder, *_FETCH, "--", self.url, *refspecs)
        except GitFailed as error:
            if _NO_SUCH_REF.search(error.reason):
                return False
            raise self._explain(error.reason) from None
        return True

    def _explain(self, reason: str) -> FarmError:
        message = f"source.git: Could not fetch {self.shown}: {reason.rstrip('.')}."
        if _NETWORK_FAULT.search(reason.replace(self.shown, "")):
            return InfrastructureError(message, "Check the network, then run the command again.")
        return InputError(message, "Check the address, and that `git clone` of it needs no prompt.")

    def submodule(self, url: str) -> "_Clone":
        if url.startswith(("./", "../")):
            url = _beside(self.url, url)
        elif not _REMOTE.match(url):
            if _REMOTE.match(self.url):
                raise InputError(
                    f"source.git: {self.shown} names the local folder {url!r} as a submodule.",
                    "Give the submodule a URL in .gitmodules.",
                )
            url = str(local_path(url, Path(self.url)))
        return _Clone(url, self.cache)


def _beside(url: str, relative: str) -> str:
    """A relative submodule URL, resolved as git does it, except that it cannot leave the host."""
    if not _REMOTE.match(url):
        return str(Path(url, relative).resolve())
    host = re.match(r"\w+://[^/]*/?|[^:]*:/?", url)
    assert host
    parts = url[host.end() :].strip("/").split("/")
    for part in relative.split("/"):
        if part == "..":
            del parts[-1:]
        elif part not in ("", "."):
            parts.append(part)
    return host[0] + "/".join(parts)


def _add_commit(writer: SpoolWriter, clone: _Clone, commit: str, prefix: str) -> None:
    # A few objects that name each other many times can make a tree without end.
    for path, size in command.walk_tree(clone.folder, commit):
        writer.reserve(prefix + path, size)
    listed = command.list_tree(clone.folder, commit)
    if forbidden := [path for path in listed if ".git" in path.lower().split("/")]:
        raise InputError(f"source.git: {forbidden[0]!r} is not a name that git allows.", "Remove it.")
    files = [(path, mode, object_id) for path, (mode, object_id) in listed.items() if mode != SUBMODULE]
    objects = command.read_objects(clone.folder, [object_id for _, _, object_id in files])
    for (_, _, chunks), (path, mode, _) in zip(objects, files, strict=True):
        first = next(chunks, b"")
        if mode == LINK:
            # The first chunk holds far more than the longest target.
            writer.reserve_target(decode(first))
            writer.add(prefix + path, Entry(LINK, 0, decode(first)))
        elif _LFS_POINTER.match(first):
            raise InputError(
                f"source.git: {prefix + path!r} is kept in Git LFS, from which the farm does not fetch.",
                "Clone the repository yourself, and name the clone with source.path.",
            )
        else:
            writer.add_file(prefix + path, file_mode(mode), chain([first], chunks))

    where = "--no-includes", f"--blob={commit}:.gitmodules"
    modules = submodules(clone.folder, *where).values() if ".gitmodules" in listed else ()
    urls = {each["path"]: each["url"] for each in modules if "url" in each and each.get("update") != "none"}
    for path, (mode, object_id) in listed.items():
        if mode == SUBMODULE and path in urls:
            inner = clone.submodule(urls[path])
            with inner.locked():
                if not find_commit(inner.folder, object_id):
                    inner.update(object_id)
            _add_commit(writer, inner, object_id, f"{prefix}{path}/")


@contextmanager
def _checked(folder: Path) -> Iterator[None]:
    """Empty the folder if the clone in it is damaged. Git reads objects without checking their ids.

    `git fsck` takes minutes on a large repository, so it runs only if the files are not as they were left.
    """
    note, left_as = folder.with_suffix(".state"), b""
    with suppress(OSError):
        left_as = note.read_bytes()
    if any(folder.iterdir()) and left_as != _state(folder):
        try:
            git(folder, "--git-dir=.", "fsck", "--full", "--no-dangling", "--no-progress")
        except GitFailed:
            progress.warn(f"The cached clone {folder} is damaged, and is fetched again.")
            remove_tree(folder)
            folder.mkdir(exist_ok=True)
    try:
        yield
    finally:
        with ignoring(OSError):
            write_atomically(note, _state(folder))


def _state(folder: Path) -> bytes:
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)  # noqa: PTH118
    return sha256_of_data({path: state_of(os.lstat(path)) for path in paths}).encode()
