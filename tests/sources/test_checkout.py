import subprocess

import pytest

from farm.errors import InputError
from tests.rigs.files import write_files
from tests.rigs.git import WHEN, commit, git, repository
from tests.sources.unpacking import unpack

pytestmark = pytest.mark.real


def test_a_clean_checkout_is_its_commit(take, repo, tmp_path):
    write_files(repo, {"a.o": "", "build/x": "", "env/pyvenv.cfg": "", "lib/__pycache__/b.pyc": ""})
    (repo / "bazel-bin").symlink_to(tmp_path)
    taken = take(path="repo")
    assert taken.names() == [".gitignore", "a.py", "lib/b.py"]
    assert taken.origin == {"kind": "folder", "commit": git(repo, "rev-parse", "HEAD"), "dirty": False}
    assert taken.epoch == WHEN


@pytest.mark.parametrize(
    "change",
    [
        "echo changed > a.py",
        "echo changed > a.py && git add a.py",
        "echo new > 'new file.py'",
        "echo new > new.py && git add new.py",
        "echo new > new.py && git add -N new.py",
        "rm a.py",
        "git mv a.py c.py",
        "chmod +x a.py",
        "rm a.py && ln -s lib/b.py a.py",
        "rm a.py && mkdir a.py && echo x > a.py/x && git add .",
        "rm -r lib && ln -s . lib",
        "git init -q nested && echo x > nested/x",
    ],
)
def test_a_build_sees_the_change_and_describes_it_as_the_user_does(take, repo, change):
    git(repo, "tag", "-a", "v1.0", "-m", "One")
    clean = take(path="repo")
    subprocess.run(change, shell=True, cwd=repo, check=True)
    taken = take(path="repo")
    assert taken.origin["dirty"]
    assert taken.digest != clean.digest
    built = unpack(taken)
    subprocess.run(["diff", "-r", "--no-dereference", "--exclude=.git", repo, built], check=True)
    assert git(built, "describe", "--dirty") == git(repo, "describe", "--dirty")
    assert set(git(built, "ls-files").split()) == set(git(repo, "ls-files").split()) & set(taken.names())


def test_a_merge_conflict_is_built_as_it_stands(take, repo):
    git(repo, "switch", "-qc", "side")
    commit(repo, {"a.py": "side\n"})
    git(repo, "switch", "-q", "main")
    commit(repo, {"a.py": "main\n"})
    with pytest.raises(AssertionError):
        git(repo, "merge", "side")
    taken = take(path="repo")
    assert taken.origin["dirty"]
    assert b"<<<<<<<" in (unpack(taken) / "a.py").read_bytes()


def test_excluded_files_stay_out_and_leave_it_clean(take, repo):
    commit(repo, {"release.toml": "1", "lib/[c].toml": "1", "lib/c.toml": "kept"})
    exclude = [repo / name for name in ("release.toml", "lib/[c].toml", "release.lock", ".farm/home")]
    before = take(path="repo", exclude=exclude)
    write_files(repo, {"release.toml": "2", "release.lock": "", ".farm/home/store/x": ""})
    after = take(path="repo", exclude=exclude)
    assert (after.digest, after.origin["dirty"]) == (before.digest, False)
    assert after.names() == [".gitignore", "a.py", "lib/b.py", "lib/c.toml"]
    assert git(unpack(after), "status", "--porcelain") == ""


def test_a_subfolder_has_gits_rules_but_no_history(take, repo):
    write_files(repo, {"a.py": "changed outside", "lib/b.o": ""})
    taken = take(path="repo/lib")
    assert (taken.names(), taken.origin["dirty"], taken.epoch) == (["b.py"], False, WHEN)
    assert not (unpack(taken) / ".git").exists()
    write_files(repo, {"lib/lib/new.py": ""})
    (repo / "lib/b.py").unlink()
    taken = take(path="repo/lib")
    assert (taken.names(), taken.origin["dirty"]) == (["lib/new.py"], True)


def test_a_folder_that_the_checkout_ignores_is_a_plain_one(take, repo):
    write_files(repo, {"build/project/a.o": ""})
    taken = take(path="repo/build/project")
    assert (taken.names(), taken.origin) == (["a.o"], {"kind": "folder"})


def test_a_repository_with_no_commit(take, tmp_path):
    new = write_files(tmp_path / "new", {".gitignore": "*.o", "a.o": "", "a.py": "", "b.py": ""})
    git(new, "init", "-q")
    git(new, "add", "a.py")
    taken = take(path="new")
    assert taken.names() == [".gitignore", "a.py", "b.py"]
    assert taken.origin == {"kind": "folder", "dirty": True}


def test_submodules_are_included_and_their_changes_count(take, repo, tmp_path):
    repository(tmp_path / "inner", {"i.c": "i", ".gitignore": "*.tmp"})
    git(repo, "submodule", "add", "-q", "../inner", "third party")
    commit(repo, {"third party/x.tmp": ""})
    taken = take(path="repo")
    assert [name for name in taken.names() if "third" in name] == [
        "third party/.gitignore",
        "third party/i.c",
    ]
    assert not taken.origin["dirty"]
    assert git(unpack(taken), "status", "--porcelain") == ""

    write_files(repo, {"third party/i.c": "changed"})
    taken = take(path="repo")
    assert (taken.read("third party/i.c"), taken.origin["dirty"]) == (b"changed", True)
    assert git(unpack(taken), "describe", "--always", "--dirty").endswith("-dirty")

    assert not take.warnings
    git(repo, "submodule", "deinit", "-f", "--all")
    take(path="repo")
    assert "third party is not checked out" in take.warnings[0]


def test_a_checkout_made_as_on_windows_keeps_modes_and_links(take, repo, tmp_path):
    (repo / "a.py").chmod(0o755)
    (repo / "alias").symlink_to("a.py")
    commit(repo, {})
    git(tmp_path, "clone", "-q", "-c", "core.symlinks=false", "repo", "windows")
    git(tmp_path / "windows", "config", "core.filemode", "false")
    (tmp_path / "windows/a.py").chmod(0o644)
    assert take(path="windows").digest == take(path="repo").digest


def test_other_line_ends_are_not_changes(take, repo, tmp_path):
    git(tmp_path, "clone", "-q", "-c", "core.autocrlf=true", "repo", "copy")
    taken = take(path="copy")
    assert (taken.read("a.py"), taken.origin["dirty"]) == (b"a\r\n", False)
    assert git(unpack(taken), "status", "--porcelain") == ""


def test_a_git_hooks_variables_do_not_redirect_it(take, repo, tmp_path, monkeypatch):
    expected = take(path="repo").digest
    other = repository(tmp_path / "other", {"x": ""})
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(other / ".git/index"))
    assert take(path="repo").digest == expected


def test_a_checkout_that_git_cannot_read_is_not_taken_for_a_plain_folder(take, repo, monkeypatch):
    (repo / ".git/index").write_text("damaged")
    with pytest.raises(InputError, match="git failed in"):
        take(path="repo")
    monkeypatch.setenv("PATH", str(repo))
    with pytest.raises(InputError, match="Install git"):
        take(path="repo")
