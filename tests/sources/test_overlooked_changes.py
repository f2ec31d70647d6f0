"""The record and a build's `.git` tell what was built, whatever git has been told to overlook."""

import subprocess

import pytest

from farm.inputs.source.git import checkout
from tests.rigs.files import write_files
from tests.rigs.git import commit, git, repository
from tests.sources.unpacking import unpack

pytestmark = pytest.mark.real


def shell(folder, command):
    subprocess.run(command, shell=True, cwd=folder, check=True)


def verdicts(taken):
    """Whether it is dirty, by the record and by git in a build."""
    return taken.origin["dirty"], git(unpack(taken), "describe", "--always", "--dirty").endswith("-dirty")


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
@pytest.mark.parametrize(
    "change",
    [
        "echo b > a.py",
        "rm a.py",
        "chmod +x a.py",
        "ln -sf lib/b.py a.py",
        "ln -sf lib alias",
        "rm alias && printf a.py > alias",
    ],
)
def test_a_flag_in_the_index_makes_no_difference(take, repo, flag, change):
    (repo / "alias").symlink_to("a.py")
    commit(repo, {})
    git(repo, "update-index", flag, "a.py", "alias")
    assert not take(path="repo").origin["dirty"]
    shell(repo, change)
    taken = take(path="repo")
    assert verdicts(taken) == (True, True)
    git(repo, "update-index", flag.replace("--", "--no-"), "a.py", "alias")
    assert take(path="repo").digest == taken.digest


@pytest.mark.parametrize(
    "hide",
    [
        "git config core.ignoreStat true && rm a.py && git checkout -q a.py && echo b > a.py",
        "git config core.trustctime false && git config core.checkStat minimal && touch -d 2020-01-01 a.py"
        " && git status -s && echo b > a.py && touch -d 2020-01-01 a.py",
        "git config filter.f.clean 'head -1' && echo 'a.py filter=f' > .git/info/attributes"
        " && echo more >> a.py && git add a.py",
        "git sparse-checkout set other",
        "git sparse-checkout set --sparse-index other",
    ],
)
def test_a_setting_hides_no_change(take, repo, hide):
    shell(repo, hide)
    assert git(repo, "status", "--porcelain") == ""
    assert verdicts(take(path="repo")) == (True, True)


def test_a_monitor_that_misses_changes_is_not_asked(take, repo):
    write_files(repo, {".git/monitor": "#!/bin/sh\nprintf 'token\\0'\n"})
    (repo / ".git/monitor").chmod(0o755)
    shell(repo, "git config core.fsmonitor .git/monitor && git config core.untrackedCache true")
    shell(repo, "touch -d 2020-01-01 . a.py lib lib/b.py .gitignore && git status -s && git status -s")
    write_files(repo, {"a.py": "edited", "lib/new.py": ""})
    assert "a.py" not in git(repo, "status", "--porcelain")
    taken = take(path="repo")
    assert (verdicts(taken), taken.read("lib/new.py")) == ((True, True), b"")


def test_without_file_modes_a_build_gets_those_of_the_commit(take, repo):
    clean = take(path="repo")
    shell(repo, "git config core.fileMode false && chmod +x a.py")
    taken = take(path="repo")
    assert (taken.digest, verdicts(taken)) == (clean.digest, (False, False))


def test_only_the_folder_that_is_built_counts(take, repo):
    shell(repo, "git update-index --assume-unchanged a.py lib/b.py && echo edited > a.py")
    assert not take(path="repo/lib").origin["dirty"]
    write_files(repo, {"lib/b.py": "edited"})
    assert take(path="repo/lib").origin["dirty"]


@pytest.mark.parametrize("attributes", ["text eol=crlf", "ident", "filter=upper"])
@pytest.mark.parametrize("folder", ["repo", "repo/lib"])
def test_what_a_checkout_converts_is_clean_until_it_is_edited(take, repo, attributes, folder):
    git(repo, "config", "filter.upper.smudge", "tr b B")
    git(repo, "config", "filter.upper.clean", "tr B b")
    commit(repo, {".gitattributes": f"/lib/b.py {attributes}\n", "lib/b.py": "b $Id$\n"})
    shell(repo, "rm lib/b.py && git checkout -q . && git update-index --assume-unchanged lib/b.py")
    assert (repo / "lib/b.py").read_bytes() != b"b $Id$\n"
    assert not take(path=folder).origin["dirty"]
    shell(repo, "echo more >> lib/b.py")
    assert take(path=folder).origin["dirty"]


@pytest.fixture
def nested(repo, tmp_path):
    repository(tmp_path / "innermost", {"j.c": "j"})
    inner = repository(tmp_path / "inner", {"i.c": "i"})
    for outer, name in ((inner, "innermost"), (repo, "inner")):
        git(outer, "submodule", "add", "-q", f"../{name}", name)
        git(outer, "config", "--file=.gitmodules", f"submodule.{name}.ignore", "all")
        commit(outer, {})
    git(repo, "submodule", "update", "-q", "--init", "--recursive")
    git(repo, "update-index", "--assume-unchanged", "inner")
    return repo


@pytest.mark.parametrize(
    "change",
    [
        "cd inner && git update-index --assume-unchanged i.c && echo edited > i.c",
        "cd inner/innermost && git update-index --skip-worktree j.c && rm j.c",
        "cd inner && echo edited > i.c && git -c user.name=a -c user.email=a@b commit -qam Edit",
        "rm inner/.git && echo edited > inner/i.c",
    ],
)
def test_a_submodule_hides_no_change(take, nested, change):
    assert verdicts(take(path="repo")) == (False, False)
    shell(nested, change)
    assert verdicts(take(path="repo")) == (True, True)


def test_a_missing_submodule_counts_unless_a_clone_leaves_it_out_too(take, nested):
    git(nested, "submodule", "deinit", "-f", "--all")
    assert take(path="repo").origin["dirty"]
    git(nested, "config", "--file=.gitmodules", "submodule.inner.update", "none")
    commit(nested, {})
    assert not take(path="repo").origin["dirty"]


def test_a_graft_does_not_change_the_history(take, repo):
    write_files(repo, {".git/info/grafts": commit(repo, {"a.py": "second"}) + "\n"})
    assert git(unpack(take(path="repo")), "rev-list", "--count", "HEAD") == "2"


def test_a_file_is_compared_with_the_commit_once(take, repo, monkeypatch):
    take(path="repo")
    monkeypatch.setattr(checkout, "blob_id", lambda *_, **__: pytest.fail("it reads a file again"))
    assert not take(path="repo").origin["dirty"]
