"""Rewrite a wheel so that only its files' names, contents and executable bits decide its bytes."""

import csv
import io
import os
import shutil
import stat
import time
import zipfile
from typing import IO, Dict, Optional

from ..places import Failure, Places
from .check import dist_info, record_entry

_YEAR_1980 = 315532800
_YEAR_2107 = 4323283200


def deliver(places: Places, wheel: str, replaced: Optional[Dict[str, str]] = None) -> str:
    """Put it where the controller collects it, and return that path."""
    target = os.path.join(places.wheels, os.path.basename(wheel))
    if os.path.exists(target):
        raise Failure(f"the build left two wheels named {os.path.basename(wheel)}")
    normalise(wheel, target, int(os.environ["SOURCE_DATE_EPOCH"]), replaced)
    return target


def normalise(source: str, target: str, epoch: int, replaced: Optional[Dict[str, str]] = None) -> None:
    """`replaced` maps members to files that hold their new content."""
    when = time.gmtime(min(max(epoch, _YEAR_1980), _YEAR_2107))[:6]
    files = replaced or {}
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:

        def content(name: str) -> IO[bytes]:
            return open(files[name], "rb") if name in files else old.open(name)

        folder = dist_info(old) + "/"
        record = folder + "RECORD"
        # Signatures of RECORD would not hold for the new one.
        dropped = (record, record + ".jws", record + ".p7s")
        names = [name for name in old.namelist() if not name.endswith("/") and name not in dropped]
        rows = io.StringIO()
        table = csv.writer(rows, lineterminator="\n")
        for name in sorted(names, key=lambda name: (name.startswith(folder), name)):
            with content(name) as stream:
                digest, size = record_entry(stream)
            table.writerow([name, digest, size])
            member = _member(name, when, executable=bool(old.getinfo(name).external_attr >> 16 & 0o111))
            member.file_size = int(size)
            with content(name) as stream, new.open(member, "w") as out:
                shutil.copyfileobj(stream, out, 1 << 20)
        table.writerow([record, "", ""])
        new.writestr(_member(record, when, executable=False), rows.getvalue().encode())


def _member(name: str, when: "tuple[int, int, int, int, int, int]", executable: bool) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name, when)
    member.compress_type = zipfile.ZIP_DEFLATED
    member.create_system = 3
    member.external_attr = (stat.S_IFREG | (0o755 if executable else 0o644)) << 16
    return member
