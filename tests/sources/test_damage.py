"""What the cache of sources holds is checked when it is read back."""

import shutil
import subprocess
import tarfile
import zlib

import pytest

from farm.errors import InputError
from farm.inputs.source import folder
from farm.inputs.source.git import clones
from farm.inputs.source.trees import MOST_LEVELS
from tests.rigs.files import sha256, write_files
from tests.rigs.git import git
from tests.sources.unpacking import unpack


def replace_in(file, old, new):
    data = file.read_bytes()
    assert old in data
    file.write_bytes(data.replace(old, new))


def swap_object(repository, object_id, content):
    """Git reads the result without complaint."""
    file = repository / "objects" / object_id[:2] / object_id[2:]
    file.unlink()
    file.write_bytes(zlib.compress(b"blob %d\0%s" % (len(content), content)))


@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_damaged_archive_is_made_again(take, tmp_path, has_checksum):
    write_files(tmp_path, {"project/value": "RIGHT"})
    taken = take(path="project")
    replace_in(archive := taken.archive(), b"RIGHT", b"RIGHU")
    if not has_checksum:
        archive.with_suffix(".tar.sha256").unlink()
    with tarfile.open(taken.archive()) as again:
        assert again.extractfile("value").read() == b"RIGHT"


def test_a_damaged_memo_is_not_believed(take, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "SETTLING_NS", 0)
    write_files(tmp_path, {"project/value": "RIGHT"})
    digest = take(path="project").digest
    (memo,) = (tmp_path / "cache/folders").iterdir()
    replace_in(memo, sha256(b"RIGHT").encode(), sha256(b"WRONG").encode())
    assert take(path="project").digest == digest


@pytest.mark.parametrize("source", ["git", "url"])
def test_a_damaged_table_of_files_is_made_again(take, repo, tmp_path, source):
    git(repo, "archive", "--output=../a.tar", "HEAD")
    digest = sha256((tmp_path / "a.tar").read_bytes())
    keys = {"git": "repo"} if source == "git" else {"url": "a.tar", "sha256": digest}
    first = take(**keys)
    (spool,) = (tmp_path / "cache/trees").iterdir()
    replace_in(spool, b'"a.py"', b'"b.py"')
    again = take(**keys)
    assert (again.names(), again.digest) == ([".gitignore", "a.py", "lib/b.py"], first.digest)


@pytest.mark.parametrize("damage", ["object", "HEAD", "config"])
def test_a_damaged_clone_is_fetched_again(take, repo, tmp_path, damage):
    digest = take(git="repo").digest
    (clone,) = tmp_path.glob("cache/git/*.git")
    if damage == "object":
        swap_object(clone, git(repo, "rev-parse", "HEAD:a.py"), b"b\n")
    else:
        (clone / damage).write_text("[")
    shutil.rmtree(tmp_path / "cache/trees")
    taken = take(git="repo")
    assert (taken.digest, git(unpack(taken), "show", "HEAD:a.py")) == (digest, "a")
    assert "is damaged, and is fetched again" in take.warnings[0]


def test_a_clone_that_is_as_it_was_left_is_not_read_through(take, repo, monkeypatch):
    digest = take(git="repo").digest
    ran, real = [], clones.git
    monkeypatch.setattr(clones, "git", lambda *arguments: ran.extend(arguments) or real(*arguments))
    assert take(git="repo").digest == digest
    assert "fetch" in ran
    assert "fsck" not in ran


def test_a_damaged_object_never_reaches_a_build(take, repo):
    swap_object(repo / ".git", git(repo, "rev-parse", "HEAD:a.py"), b"b\n")
    with pytest.raises(InputError, match=r"The object \w+ in the repository .* is damaged"):
        take(path="repo").archive()


@pytest.mark.parametrize("is_checkout", [False, True])
@pytest.mark.real
def test_a_folder_that_is_nested_too_deeply_is_refused(take, tmp_path, is_checkout):
    project = write_files(tmp_path / "project", {"a": ""})
    if is_checkout:
        git(project, "init", "-q")
    # Python's own ways to make and remove these would run out of stack.
    subprocess.run(["mkdir", "-p", project / ("d/" * 1100)], check=True)
    try:
        (project / ("d/" * 1100) / "file").touch()
        with pytest.raises(InputError, match=rf"source\.path: .* {MOST_LEVELS} levels"):
            take(path="project")
    finally:
        subprocess.run(["rm", "-rf", project / "d"], check=True)
