import os
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from farm.errors import InfrastructureError, InputError
from farm.inputs.source import folder
from tests.rigs.files import write_files


@pytest.fixture
def project(tmp_path):
    return write_files(tmp_path / "My Projéct", {"setup.py": "x", "src/é.c": "y"})


def test_the_archive_is_sorted_and_says_nothing_of_the_machine(take, project):
    (project / "setup.py").chmod(0o700)
    (project / "src/é.c").chmod(0o600)
    (project / "alias").symlink_to("src/é.c")
    taken = take(path=project.name)
    with tarfile.open(taken.archive(), "r:") as archive:
        members = archive.getmembers()
    assert [(m.name, m.mode, m.linkname) for m in members] == [
        ("alias", 0o755, "src/é.c"),
        ("setup.py", 0o755, ""),
        ("src", 0o755, ""),
        ("src/é.c", 0o644, ""),
    ]
    assert {(m.uid, m.gid, m.uname, m.mtime) for m in members} == {(0, 0, "", 315532800)}
    assert taken.origin == {"kind": "folder"}
    assert [taken.read(name) for name in ("./alias", "src", "absent", "../x")] == [b"y", None, None, None]


def test_the_name_is_the_declared_one_or_else_the_folders(take, project):
    assert take(path=project.name).name == "my-proj-ct"
    write_files(project, {"pyproject.toml": "[project", "src/pyproject.toml": '[project]\nname = "../A_b"'})
    assert take(path=project.name).name == "my-proj-ct"
    assert take(path=project.name, subdirectory="src").name == "a-b"


def test_litter_and_the_farms_own_files_stay_out(take, project, tmp_path):
    before = take(path=project.name).digest
    litter = ["env/pyvenv.cfg", "env/bin/x", "src/__pycache__/a.pyc", "release.lock", ".farm/home/run"]
    write_files(project, dict.fromkeys([*litter, "cache/x"], ""))
    (project / "bazel-out").symlink_to(tmp_path)
    os.mkfifo(project / "pipe")
    exclude = [project / "release.lock", project / ".farm/home", tmp_path, project]
    assert take(path=project.name, exclude=exclude, cache=project / "cache").digest == before
    write_files(project, {"bazel-rules/BUILD": ""})
    assert "bazel-rules/BUILD" in take(path=project.name).names()


@pytest.mark.parametrize("target", ["/etc/hostname", "../outside", "src/../../outside", "here/..", "bad"])
def test_a_link_that_does_not_end_inside_is_refused(take, project, target):
    (project / "here").symlink_to(".")
    (project / "bad").symlink_to(target)
    with pytest.raises(InputError, match=r"The link 'bad' -> .* does not end inside"):
        take(path=project.name)


def test_the_archive_is_written_on_first_use_and_once(take, project, tmp_path):
    taken = take(path=project.name)
    assert not list(tmp_path.rglob("*.tar"))
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: taken.archive().stat().st_ino, range(8)))) == 1


@pytest.mark.parametrize("text", ["z", "xx", "", None])
def test_a_file_that_changed_after_hashing_never_reaches_a_build(take, project, tmp_path, text):
    taken = take(path=project.name)
    (project / "setup.py").unlink()
    if text is not None:
        write_files(project, {"setup.py": text})
    with pytest.raises(InputError, match=r"setup\.py changed after the source was hashed"):
        taken.archive()
    assert not list((tmp_path / "cache/archives").iterdir())


def test_settled_files_are_hashed_once_and_a_hidden_edit_is_noticed(take, project, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "SETTLING_NS", 0)
    hashed, real = [], folder.sha256_of_file
    monkeypatch.setattr(folder, "sha256_of_file", lambda path: hashed.append(path.name) or real(path))
    first = take(path=project.name).digest
    assert take(path=project.name).digest == first
    assert sorted(hashed) == ["setup.py", "é.c"]

    before = (project / "setup.py").stat()
    while (project / "setup.py").stat().st_ctime_ns == before.st_ctime_ns:
        write_files(project, {"setup.py": "z"})
        os.utime(project / "setup.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    second = take(path=project.name).digest
    assert second != first

    (memo,) = (tmp_path / "cache/folders").iterdir()
    memo.write_text("[1")
    assert take(path=project.name).digest == second


def test_mistakes_name_their_key(take, project, tmp_path):
    with pytest.raises(InputError, match=r"source\.path: .*absent is not a folder"):
        take(path="absent")
    with pytest.raises(InputError, match=r"source\.subdirectory: .* Did you mean 'src'"):
        take(path=project.name, subdirectory="srcs")
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="no files"):
        take(path="empty")


def test_a_cache_that_cannot_be_written_is_the_infrastructures_fault(take, project, tmp_path):
    (tmp_path / "cache").write_text("")
    with pytest.raises(InfrastructureError, match="can be written"):
        take(path=project.name).archive()
