"""A source is refused before it is unpacked past a limit, and names are judged by the cell's system."""

import hashlib
import re
import subprocess
import tarfile

import pytest

from farm.errors import InputError
from farm.inputs import source
from farm.inputs.source import spool
from farm.inputs.source.trees import FILE, LINK, Entry
from farm.planning.checks import forbidden_name
from farm.platforms import windows
from farm.runner.places import Failure
from farm.runner.steps import prepare
from farm.runner.windows import venvs
from tests.rigs.archives import link, member, tar_of, zip_of
from tests.rigs.files import write_files
from tests.rigs.git import commit, git
from tests.rigs.tiny import script

BIG = member("big", bytes(600))


def hard_link(name, target):
    return member(name, type=tarfile.LNKTYPE, linkname=target)


def sparse(name, size):
    return member(name, pax_headers={"GNU.sparse.map": "0,0", "GNU.sparse.size": str(size)})


@pytest.fixture
def unpack(take, tmp_path):
    def unpack(data):
        (tmp_path / "archive").write_bytes(data)
        return take(url="archive", sha256=hashlib.sha256(data).hexdigest())

    return unpack


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(spool, "MOST_BYTES", 1500)
    monkeypatch.setattr(spool, "MOST_ENTRIES", 50)
    monkeypatch.setattr(spool, "MOST_NAME_BYTES", 10_000)


PAST_A_LIMIT = {
    "hard links": (tar_of(BIG, hard_link("a", "big"), hard_link("b", "./a")), "unpacks to over"),
    "one name again": (tar_of(BIG, BIG, BIG), "unpacks to over"),
    "sparse files": (tar_of(sparse("a", 800), sparse("b", 800)), "unpacks to over"),
    "zip": (zip_of(*((name, bytes(600), 0) for name in "abc")), "unpacks to over"),
    "one empty name again": (tar_of(*[member("a")] * 51), "over 50 files"),
    "implied folders": (tar_of(*(member(f"{n}/a/b/c") for n in range(20))), "over 50 files or folders"),
    "names": (tar_of(*(link(name, "x" * 4000) for name in "abc")), "names take over"),
    "depth": (tar_of(member("d/" * 40_000 + "x")), "more than 256 levels"),
    "length": (tar_of(member("x" * 5000)), "longer than 4,096"),
    "target": (zip_of(("l", b"./" * 300 + b"x", 0o120777)), "more than 256 levels"),
    "header": (tar_of(member("a"), member("b", pax_headers={"comment": "x" * (2 << 20)})), "over 1 MiB"),
}


@pytest.mark.parametrize("trick", PAST_A_LIMIT)
def test_an_archive_past_a_limit_is_refused_before_any_file_is_written(
    unpack, small_limits, monkeypatch, trick
):
    monkeypatch.delattr(spool.SpoolWriter, "add_file")
    data, message = PAST_A_LIMIT[trick]
    with pytest.raises(InputError, match=message) as refusal:
        unpack(data)
    assert len(str(refusal.value)) < 300


def test_hard_links_and_holes_within_the_limit_are_unpacked(unpack, small_limits):
    taken = unpack(tar_of(BIG, hard_link("a", "big"), sparse("holes", 300)))
    assert [taken.read(name) for name in taken.names()] == [bytes(600), bytes(600), bytes(300)]


def test_a_cached_source_is_held_to_the_limit_too(unpack, monkeypatch):
    data = tar_of(BIG, hard_link("a", "big"))
    unpack(data)
    monkeypatch.setattr(spool, "MOST_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to over"):
        unpack(data)


def test_a_blob_counts_each_time_that_a_commit_names_it(take, repo, small_limits):
    commit(repo, dict.fromkeys("xyz", "." * 600))
    with pytest.raises(InputError, match=r"source\.git: It unpacks to over"):
        take(git="repo")


def test_a_commit_of_a_billion_empty_folders_is_not_listed_to_its_end(take, repo, small_limits):
    def tree(lines):
        done = subprocess.run(["git", "mktree"], cwd=repo, input=lines, capture_output=True, text=True)
        return done.stdout.strip()

    top = tree("")
    for _ in range(9):
        top = tree("".join(f"040000 tree {top}\t{n}\n" for n in range(10)))
    git(repo, "update-ref", "refs/heads/main", git(repo, "commit-tree", "-m", "Many", top))
    with pytest.raises(InputError, match="over 50 files or folders"):
        take(git="repo")


def test_a_linux_source_may_hold_names_that_windows_cannot(take, unpack, tmp_path):
    names = ["a:b", "c:/d", "e/f:g", "h\\"]
    write_files(tmp_path / "src", dict.fromkeys(names, "x"))
    (tmp_path / "src/link").symlink_to("a:b")
    taken = take(path="src")
    assert (taken.names(), taken.read("link")) == ([*names, "link"], b"x")
    assert unpack(tar_of(member("top/C:x"))).names() == ["C:x"]


@pytest.mark.parametrize(
    ("path", "entry", "message"),
    [
        ("C:x", Entry(FILE, 0, ""), "'C:x' has a colon, which Windows"),
        ("a/D:/x", Entry(FILE, 0, ""), "'a/D:/x' has a colon"),
        ("l", Entry(LINK, 0, "C:/Windows"), "'l' -> 'C:/Windows' has a colon"),
        ("why?", Entry(FILE, 0, ""), r"has '\?'"),
    ],
)
def test_windows_refuses_them_for_their_real_cause(path, entry, message):
    assert re.search(message, forbidden_name({"fine": Entry(LINK, 0, "a/b"), path: entry}, windows.SYSTEM))


def test_only_a_windows_cell_is_refused_a_colon(fake_farm):
    script(fake_farm, axes='platform = ["linux_x86_64", "win_amd64"]').write("a:b", "")
    assert fake_farm("plan", "--json", "--only", "*linux*").cell["action"] == "build"
    assert "release.toml:1: source: The name 'a:b' has a colon" in fake_farm("plan", expect=2).err


def test_the_runner_unpacks_no_drive_on_windows(tmp_path, monkeypatch):
    (tmp_path / "source.tar").write_bytes(tar_of(member("a"), member("C:x")))
    monkeypatch.setattr(prepare, "venvs", venvs)
    with pytest.raises(Failure, match="'C:x' has a colon"):
        prepare._unpack(str(tmp_path / "source.tar"), str(tmp_path / "out"))
    assert not (tmp_path / "out").exists()


def test_a_file_that_the_farm_reads_itself_has_limits(unpack, monkeypatch):
    monkeypatch.setattr(source, "MOST_READ", 10_000)
    taken = unpack(tar_of(member("pyproject.toml", b"a = " + b"[" * 5000), sparse("setup.py", 10_001)))
    assert taken.name == "archive"
    with pytest.raises(InputError, match=r"setup\.py is larger than"):
        taken.read("setup.py")
