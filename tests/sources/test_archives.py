import os
import tarfile

import pytest

from farm.config.matrix.source import Sdist
from farm.errors import InfrastructureError, InputError
from farm.inputs.source import spool
from tests.rigs.archives import link, member, tar_of, zip_of
from tests.rigs.files import sha256
from tests.rigs.git import WHEN
from tests.sources.unpacking import unpack

SDIST = tar_of(member("demo-1.0/setup.py", b"one"))


@pytest.fixture
def take_bytes(take, tmp_path):
    def take_bytes(data):
        (tmp_path / "demo-1.0.tar.gz").write_bytes(data)
        return take(url="demo-1.0.tar.gz", sha256=sha256(data))

    return take_bytes


@pytest.mark.real
def test_every_format_gives_the_same_source(take_bytes):
    members = [
        member("./demo/run", b"run", mode=0o4777, uid=7),
        member("./demo/m4", type=tarfile.DIRTYPE, mtime=5),
        member("./demo/copy", type=tarfile.LNKTYPE, linkname="./demo/run"),
        link("./demo/alias", "run"),
    ]
    archives = [tar_of(*members, compression=compression) for compression in ("", "gz", "bz2", "xz")]
    archives.append(
        zip_of(
            ("demo/alias", b"run", 0o120777),
            ("demo\\copy", b"run", 0o755),
            ("demo/m4/", b"", 0),
            ("demo/run", b"run", 0o100755),
            ("__MACOSX/demo/._run", b"", 0),
        )
    )
    taken = [take_bytes(data) for data in archives]
    assert len({each.digest for each in taken}) == 1
    assert (taken[0].names(), taken[0].epoch, taken[0].name) == (["alias", "copy", "run"], WHEN, "demo")
    built = unpack(taken[0])
    assert (built / "m4").is_dir()
    assert ((built / "copy").read_bytes(), (built / "run").stat().st_mode) == (b"run", 0o100755)


def test_only_a_single_top_folder_is_stripped(take_bytes):
    assert take_bytes(tar_of(member("a/x"), member("b/y"))).names() == ["a/x", "b/y"]
    assert take_bytes(tar_of(member("only.py"))).names() == ["only.py"]
    inner = zip_of(("x", b"", 0))
    assert take_bytes(tar_of(member("last.zip", inner), compression="")).names() == ["last.zip"]


@pytest.mark.parametrize(("time", "epoch"), [(0, 315532800), (2**40, 2**32 - 1)])
def test_the_epoch_fits_in_a_wheel(take_bytes, time, epoch):
    assert take_bytes(tar_of(member("a", mtime=time))).epoch == epoch


ESCAPES = {
    "parent": tar_of(member("../x")),
    "parent within": tar_of(member("top/../../x")),
    "absolute": tar_of(member("/tmp/x")),
    "drive": tar_of(member("C:/x")),
    "backslashes": tar_of(member("top/..\\..\\x")),
    "absolute link": tar_of(link("top/l", "/tmp")),
    "link out of the top folder": tar_of(link("top/l", "../x")),
    "link with a backslash": tar_of(link("top/l", "a\\b/../..")),
    "chain of links": tar_of(link("top/a/b", ".."), link("top/l", "a/b/..")),
    "file through a link": tar_of(link("top/l", "."), member("top/l/x")),
    "link over a folder": tar_of(member("top/l/x"), link("top/l", ".")),
    "hard link": tar_of(member("top/l", type=tarfile.LNKTYPE, linkname="../x")),
    "hard link that moves a link": tar_of(
        link("top/a/l", ".."), member("top/l", type=tarfile.LNKTYPE, linkname="top/a/l")
    ),
    "device": tar_of(member("top/null", type=tarfile.CHRTYPE)),
    "pipe": tar_of(member("top/pipe", type=tarfile.FIFOTYPE)),
    "zip parent": zip_of(("..\\x", b"", 0)),
    "zip link": zip_of(("top/l", b"/tmp", 0o120777)),
    "zip device": zip_of(("top/null", b"", 0o020666)),
}


@pytest.mark.parametrize("trick", ESCAPES)
def test_an_archive_cannot_reach_outside_its_folder(take_bytes, tmp_path, trick):
    with pytest.raises(InputError, match=r"source\.url: .* Remove it"):
        take_bytes(ESCAPES[trick])
    assert [file.name for file in tmp_path.rglob("*") if not file.is_dir()] == ["demo-1.0.tar.gz"]


def test_damaged_archives_are_bad_input(take_bytes):
    big = member("a", os.urandom(300_000))
    whole = [tar_of(big, compression=c) for c in ("", "gz", "bz2", "xz")] + [zip_of(("a", big[1], 0))]
    for data in [b"", b"<html>Sign in</html>", *(data[:200_000] for data in whole)]:
        with pytest.raises(InputError, match="not a whole tar or zip archive"):
            take_bytes(data)


def test_a_bomb_is_refused(take_bytes, monkeypatch):
    monkeypatch.setattr(spool, "MOST_BYTES", 1000)
    monkeypatch.setattr(spool, "MOST_ENTRIES", 3)
    with pytest.raises(InputError, match="unpacks to over"):
        take_bytes(tar_of(member("a", bytes(600)), member("b", bytes(600))))
    with pytest.raises(InputError, match="over 3 files"):
        take_bytes(tar_of(*map(member, "abcd")))


def test_a_local_archive_is_checked_even_when_it_is_cached(take, take_bytes, tmp_path):
    file = tmp_path / "demo-1.0.tar.gz"
    assert take_bytes(SDIST).origin == {"kind": "archive", "sha256": sha256(SDIST)}
    file.write_bytes(b"other")
    with pytest.raises(InputError, match=f"has the sha256 {sha256(b'other')}"):
        take(url=file.as_uri(), sha256=sha256(SDIST))
    with pytest.raises(InputError, match="Could not read"):
        take(url="absent.zip", sha256=sha256(SDIST))
    with pytest.raises(InputError, match="ftp addresses are not supported"):
        take(url="ftp://127.0.0.1/a.zip", sha256=sha256(SDIST))


def test_a_download_happens_once_and_records_no_secret(take, server):
    server.pages["/demo.tgz"] = SDIST
    url = server.endpoint.replace("//", "//user:hunter2@") + "/demo.tgz?token=hunter2"
    taken = [take(url=url, sha256=sha256(SDIST)) for _ in range(2)]
    assert len(server.requests) == 1
    assert taken[1].read("setup.py") == b"one"
    assert taken[1].origin == {
        "kind": "archive",
        "url": f"{server.endpoint}/demo.tgz",
        "sha256": sha256(SDIST),
    }
    with pytest.raises(InputError, match="has the sha256"):
        take(url=url, sha256=sha256(b"other"))


def test_a_damaged_cache_is_noticed_and_mends_itself(take_bytes, tmp_path):
    take_bytes(SDIST)
    (cached,) = (tmp_path / "cache/trees").iterdir()
    cached.write_bytes(cached.read_bytes().replace(b"one", b"two", 1))
    with pytest.raises(InfrastructureError, match="was damaged"):
        take_bytes(SDIST).archive()
    assert take_bytes(SDIST).read("setup.py") == b"one"
    cached.write_bytes(cached.read_bytes()[:20])
    assert take_bytes(SDIST).read("setup.py") == b"one"


def test_a_pinned_sdist_needs_no_index_once_it_is_cached(take, server):
    server.publish("My_Demo-1.0.zip", zip_of(("setup.py", b"zip", 0)))
    server.publish("My_Demo-1.0.tar.gz", SDIST)
    server.publish("my_demo-1.0.1.tar.gz", tar_of(member("setup.py", b"newer")))
    first = take(pypi="my-demo==1.0.0", index=server.index)
    assert (first.sdist, first.name) == (Sdist(file="My_Demo-1.0.tar.gz", sha256=sha256(SDIST)), "my-demo")
    server.requests.clear()
    assert take(pypi="my-demo==1.0.0", index=server.index, pinned=first.sdist).digest == first.digest
    assert not server.requests
    assert take(pypi="my-demo==1.0.1", index=server.index, pinned=first.sdist).read("setup.py") == b"newer"


def test_a_pin_outranks_the_index(take, server):
    pinned = Sdist(file="demo-1.0.tar.gz", sha256=sha256(SDIST))
    server.publish("demo-1.0.zip", b"")
    with pytest.raises(InputError, match="which the lock names"):
        take(pypi="demo==1.0", index=server.index, pinned=pinned)
    server.publish("demo-1.0.tar.gz", tar_of(member("setup.py", b"replaced")))
    with pytest.raises(InputError, match="has the sha256"):
        take(pypi="demo==1.0", index=server.index, pinned=pinned)


def test_an_unknown_release_is_explained(take, server):
    server.publish("demo-1.10.tar.gz", SDIST)
    with pytest.raises(InputError, match=r"no source distribution of demo 1\.1\. Did you mean '1\.10'"):
        take(pypi="demo==1.1", index=server.index)
    with pytest.raises(InputError, match="no project 'absent'"):
        take(pypi="absent==1", index=server.index)
