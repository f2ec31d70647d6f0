"""Give a finished wheel another version, in its name and in its metadata."""

import os
import re
import shutil
import zipfile
from typing import List

from ..places import Places
from ..wheels.check import dist_info, parse_name
from ..wheels.normalise import normalise


def main(places: Places, arguments: List[str]) -> int:
    """`version DATE`: give all of the job's wheels that night's version."""
    plain = places.scratch + "/before-version"
    shutil.move(places.wheels, plain)
    os.makedirs(places.wheels)
    for name in os.listdir(plain):
        version = nightly_version(parse_name(name).version, arguments[0])
        with_version(os.path.join(plain, name), places.wheels, version, int(os.environ["SOURCE_DATE_EPOCH"]))
    return 0


def nightly_version(version: str, date: str) -> str:
    public, plus, local = version.partition("+")
    return re.sub(r"\.?dev\d*$", "", public) + ".dev" + date + plus + local


def with_version(source: str, folder: str, version: str, epoch: int) -> str:
    """Write the new wheel into the folder, normalised, and return its path."""
    project, _, rest = os.path.basename(source).split("-", 2)
    target = os.path.join(folder, f"{project}-{version}-{rest}")
    parse_name(os.path.basename(target))
    renamed = target + ".renamed"
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(renamed, "w") as new:
        old_stem = dist_info(old)[: -len(".dist-info")]
        new_stem = old_stem.rpartition("-")[0] + "-" + version
        for member in old.infolist():
            name = member.filename
            if name.startswith((old_stem + ".dist-info/", old_stem + ".data/")):
                name = new_stem + name[len(old_stem) :]
            copy = zipfile.ZipInfo(name)
            copy.external_attr, copy.file_size = member.external_attr, member.file_size
            if name == new_stem + ".dist-info/METADATA":
                line = b"Version: " + version.encode()
                new.writestr(copy, re.sub(rb"(?im)^Version:[^\r\n]*", line, old.read(member), count=1))
                continue
            with old.open(member) as stream, new.open(copy, "w") as out:
                shutil.copyfileobj(stream, out, 1 << 20)
    normalise(renamed, target, epoch)
    os.remove(renamed)
    return target
