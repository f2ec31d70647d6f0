"""Make small projects, repositories and archives."""

import io
import os
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

WHEN = 1_700_000_000


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def git(folder, *arguments):
    person = {"NAME": "Tester", "EMAIL": "tester@example.com", "DATE": f"{WHEN} +0000"}
    people = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in person.items()}
    done = subprocess.run(
        ["git", "-c", "protocol.file.allow=always", *map(str, arguments)],
        cwd=folder,
        env=os.environ | people,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "error" not in done.stderr
    return done.stdout.rstrip()


def commit(folder, files):
    write(folder, files)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message=Change")
    return git(folder, "rev-parse", "HEAD")


def repository(folder, files, *options):
    folder.mkdir()
    git(folder, "init", "--quiet", "--initial-branch=main", *options)
    commit(folder, files)
    return folder


def unpack(snapshot):
    """The source as a build sees it."""
    folder = Path(tempfile.mkdtemp(dir=snapshot.archive().parents[2]))
    subprocess.run(["tar", "-xf", snapshot.archive(), "-C", folder], check=True)
    return folder


def member(name, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size, info.mtime = len(data), WHEN
    for key, value in fields.items():
        setattr(info, key, value)
    return info, data


def link(name, target):
    return member(name, type=tarfile.SYMTYPE, linkname=target)


def tar_of(*members, compression="gz"):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=f"w:{compression}") as archive:
        for info, data in members:
            archive.addfile(info, io.BytesIO(data))
    return stream.getvalue()


def zip_of(*members):
    """Each member is a name, its bytes and its Unix mode."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data, mode in members:
            info = zipfile.ZipInfo(name, (2023, 11, 14, 22, 13, 20))
            info.external_attr = mode << 16
            archive.writestr(info, data)
    return stream.getvalue()
