"""Make tar and zip files in memory."""

import io
import tarfile
import zipfile

from tests.rigs.git import WHEN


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
