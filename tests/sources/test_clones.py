from concurrent.futures import ThreadPoolExecutor

import pytest

from farm.errors import InfrastructureError, InputError
from tests.rigs.files import write_files
from tests.rigs.git import commit, git, repository
from tests.rigs.servers import free_port
from tests.sources.unpacking import unpack

pytestmark = pytest.mark.real


def publish(server, repo):
    """Serve the repository by git's plain HTTP protocol."""
    git(repo, "update-server-info")
    for file in (repo / ".git").rglob("*"):
        if file.is_file():
            server.pages[f"/team/{repo.name}.git/{file.relative_to(repo / '.git')}"] = file.read_bytes()
    return f"{server.endpoint}/team/{repo.name}.git"


def test_branches_tags_commits_and_other_refs(take, repo):
    first = git(repo, "rev-parse", "HEAD")
    git(repo, "tag", "-a", "v1", "-m", "One")
    git(repo, "switch", "-qc", "topic/x")
    topic = commit(repo, {"a.py": "topic"})
    git(repo, "switch", "-q", "--detach")
    proposed = commit(repo, {"a.py": "proposed"})
    git(repo, "update-ref", "refs/pull/1/head", proposed)
    git(repo, "switch", "-q", "main")
    main = commit(repo, {"a.py": "main"})
    write_files(repo, {"a.py": "not committed"})

    expected = {None: main, "v1": first, "topic/x": topic, first: first, topic[:10]: topic}
    expected |= {proposed: proposed, "refs/pull/1/head": proposed}
    assert {ref: take(git=repo.as_uri(), ref=ref).origin["commit"] for ref in expected} == expected
    taken = take(git="repo")
    assert (taken.read("a.py"), taken.name) == (b"main", "repo")
    assert taken.origin == {"kind": "git", "commit": main, "dirty": False}


def test_the_cached_clone_follows_moved_and_deleted_refs(take, repo, tmp_path):
    git(repo, "tag", "v1")
    git(repo, "branch", "release")
    take(git="repo", ref="release")
    (clone,) = (tmp_path / "cache/git").glob("*.git")
    write_files(clone, {"refs/heads/main.lock": "left by a killed git"})
    moved = commit(repo, {"a.py": "new"})
    git(repo, "tag", "-f", "v1")
    git(repo, "branch", "-m", "release", "released")
    assert take(git="repo", ref="v1").origin["commit"] == moved
    with pytest.raises(InputError, match=r"source\.ref: .* Did you mean 'released'"):
        take(git="repo", ref="release")


def test_nested_submodules_at_their_recorded_commits(take, repo, tmp_path):
    repository(tmp_path / "leaf", {"leaf.c": "leaf"})
    inner = repository(tmp_path / "inner", {"inner.c": "recorded"})
    git(inner, "submodule", "add", "-q", "../leaf", "deep")
    commit(inner, {})
    git(repo, "submodule", "add", "-q", inner, "third.party/inner")
    git(repo, "submodule", "update", "-q", "--init", "--recursive")
    commit(repo, {})
    commit(inner, {"inner.c": "later"})
    taken = take(git="repo")
    assert taken.read("third.party/inner/inner.c") == b"recorded"
    assert taken.read("third.party/inner/deep/leaf.c") == b"leaf"
    assert taken.digest == take(path="repo").digest
    assert git(unpack(taken), "status", "--porcelain") == ""


def test_over_http_the_password_is_kept_nowhere(take, repo, server, tmp_path):
    publish(server, repository(tmp_path / "inner", {"i.c": "i"}))
    git(repo, "submodule", "add", "-q", "../inner", "inner")
    git(repo, "config", "-f", ".gitmodules", "submodule.inner.url", "../inner.git")
    commit(repo, {})
    url = publish(server, repo)
    secret = url.replace("//", "//user:hunter2@")
    taken = take(git=secret)
    assert (taken.origin["url"], taken.read("inner/i.c")) == (url, b"i")
    taken.archive()
    assert not [f for f in (tmp_path / "cache").rglob("*") if f.is_file() and b"hunter2" in f.read_bytes()]
    with pytest.raises(InputError, match="Could not fetch") as refused:
        take(git=f"{secret}-absent")
    assert "hunter2" not in str(refused.value)


def test_with_the_server_down_only_a_fixed_commit_is_built(take, repo, server):
    url = publish(server, repo)
    before = take(git=url, ref="main")
    server.shutdown()
    server.server_close()
    assert take(git=url, ref=before.origin["commit"]).digest == before.digest
    assert "fetched before" in take.warnings[0]
    with pytest.raises(InfrastructureError, match="Check the network"):
        take(git=url, ref="main")
    with pytest.raises(InfrastructureError):
        take(git=f"http://127.0.0.1:{free_port()}/x.git", ref=before.origin["commit"])


def test_a_remote_repository_cannot_pull_in_a_local_one(take, repo, server, tmp_path):
    git(repo, "submodule", "add", "-q", repository(tmp_path / "private", {"key": ""}), "inner")
    commit(repo, {})
    with pytest.raises(InputError, match="names the local folder"):
        take(git=publish(server, repo))


def test_text_never_becomes_an_option_or_a_command(take, repo, tmp_path):
    command = f"touch {tmp_path}/ran"
    for ref in (f"--upload-pack={command}", "-q", "main:refs/heads/x", "main\nmain", "*", "@"):
        with pytest.raises(InputError, match=r"source\.ref: .* is not allowed"):
            take(git="repo", ref=ref)
    for url in (f"--upload-pack={command}", f"--upload-pack=: ; {command}", f"ext::{command}", "http://["):
        with pytest.raises(InputError, match=r"source\.git"):
            take(git=url)
    assert not (tmp_path / "ran").exists()


def test_a_pointer_is_never_built_in_place_of_a_large_file(take, repo):
    commit(
        repo, {"model.bin": f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"}
    )
    with pytest.raises(InputError, match=r"'model\.bin' is kept in Git LFS"):
        take(git="repo")


def test_several_may_use_one_cache_at_once(take, repo):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: take(git="repo").archive().read_bytes(), range(4)))) == 1
