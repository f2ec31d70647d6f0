"""Whether a wheel is sound in itself. The runner asks before repair, and the controller after it."""

import base64
import csv
import hashlib
import io
import os
import re
import stat
import zipfile
import zlib
from typing import IO, List, NamedTuple, Optional, Set, Tuple

from ..places import Failure

# Real wheels unpack to a few times their size.
_MOST_GROWTH = 100
_ALWAYS_ALLOWED = 1 << 30
_MOST_METADATA = 64 << 20


class WheelName(NamedTuple):
    project: str
    version: str
    tags: Set[str]


def parse_name(file_name: str) -> WheelName:
    match = re.fullmatch(
        r"([\w.]+)-([\w.!+]+)(?:-\d[\w.]*)?-([\w.]+)-([\w.]+)-([\w.]+)\.whl", file_name, re.ASCII
    )
    if not match:
        raise Failure(f"{file_name!r} is not named as a wheel: NAME-VERSION-PYTHON-ABI-PLATFORM.whl")
    return WheelName(match.group(1), match.group(2), _expand("-".join(match.groups()[2:])))


def oldest_abi3(file_name: str) -> Optional[int]:
    """The minor version of the first Python that an abi3 wheel is for."""
    tags = (re.match(r"cp3(\d+)-abi3-", tag) for tag in parse_name(file_name).tags)
    return min((int(tag.group(1)) for tag in tags if tag), default=None)


def _expand(tag: str) -> Set[str]:
    tags = {""}
    for part in tag.split("-"):
        tags = {f"{start}-{choice}" for start in tags for choice in part.split(".")}
    return {tag[1:] for tag in tags}


def record_entry(stream: IO[bytes], algorithm: str = "sha256") -> Tuple[str, str]:
    """The hash and the size, as RECORD has them."""
    digest, size = hashlib.new(algorithm), 0
    for chunk in iter(lambda: stream.read(1 << 20), b""):
        digest.update(chunk)
        size += len(chunk)
    return algorithm + "=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("="), str(size)


def members(wheel: str) -> List[str]:
    with zipfile.ZipFile(wheel) as archive:
        return archive.namelist()


def dist_info(wheel: zipfile.ZipFile) -> str:
    folders = {name.split("/")[0] for name in wheel.namelist() if name.split("/")[0].endswith(".dist-info")}
    if len(folders) != 1:
        raise Failure(f"it has {len(folders)} .dist-info folders, and needs one")
    return folders.pop()


def read_metadata(wheel: zipfile.ZipFile, name: str) -> str:
    path = dist_info(wheel) + "/" + name
    if path not in wheel.namelist():
        raise Failure("it has no " + path)
    if wheel.getinfo(path).file_size > _MOST_METADATA:
        raise Failure(path + " is too large to be real")
    return wheel.read(path).decode("utf-8", "replace")


def header_values(text: str, name: str) -> List[str]:
    headers = re.sub(r"\n[ \t]+", " ", text.replace("\r\n", "\n").split("\n\n")[0])
    return [value.strip() for value in re.findall(f"^{name}:(.*)", headers, re.M | re.I)]


def check_wheel(path: str) -> None:
    file_name = os.path.basename(path)
    name = parse_name(file_name)
    try:
        with zipfile.ZipFile(path) as wheel:
            _check_members(wheel, os.path.getsize(path))
            _check_record(wheel)
            _check_metadata(wheel, name)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, csv.Error) as error:
        raise Failure(f"{file_name} is refused: it is not a sound zip file ({error})") from None
    except Failure as failure:
        raise Failure(f"{file_name} is refused: {failure}") from None


def _check_members(wheel: zipfile.ZipFile, packed: int) -> None:
    unpacked = sum(member.file_size for member in wheel.infolist())
    if unpacked > max(_ALWAYS_ALLOWED, _MOST_GROWTH * packed):
        raise Failure(f"it is a zip bomb, whose {packed:,} bytes unpack to {unpacked:,}")
    seen = set()
    for member in wheel.infolist():
        name = member.filename
        if re.match(r"/|[A-Za-z]:", name) or ".." in re.split(r"[/\\]", name):
            raise Failure(f"{name!r} would be written outside the installation")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise Failure(f"{name!r} is a symbolic link, which installers turn into a broken file")
        if name in seen:
            raise Failure(f"it holds {name!r} twice")
        if member.header_offset < 0:
            raise zipfile.BadZipFile(f"{name!r} lies before the start")
        seen.add(name)


def _check_record(wheel: zipfile.ZipFile) -> None:
    record = dist_info(wheel) + "/RECORD"
    rows = [row for row in csv.reader(io.StringIO(read_metadata(wheel, "RECORD"))) if row]
    if any(len(row) != 3 for row in rows):
        raise Failure("RECORD has a row that is not PATH,HASH,SIZE")
    listed = {path: (digest, size) for path, digest, size in rows if not path.endswith("/")}
    files = {name for name in wheel.namelist() if not name.endswith("/")}
    for name in sorted(set(listed) - files):
        raise Failure(f"RECORD lists {name}, which is not in the wheel")
    for name in sorted(files - {record, record + ".jws", record + ".p7s"}):
        if name not in listed:
            raise Failure(f"RECORD does not list {name}")
        digest, size = listed[name]
        algorithm = digest.partition("=")[0]
        if algorithm not in ("sha256", "sha384", "sha512"):
            raise Failure(f"RECORD has no sha256 for {name}")
        with wheel.open(name) as stream:
            actual = record_entry(stream, algorithm)
        if actual != (digest.rstrip("="), size or actual[1]):
            raise Failure(f"RECORD has the wrong hash or size for {name}")


def _check_metadata(wheel: zipfile.ZipFile, name: WheelName) -> None:
    tags = {tag for value in header_values(read_metadata(wheel, "WHEEL"), "Tag") for tag in _expand(value)}
    if tags != name.tags:
        raise Failure("its WHEEL file has the tags {}, unlike its name".format(", ".join(sorted(tags))))
    projects = header_values(read_metadata(wheel, "METADATA"), "Name")
    if list(map(canonical, projects)) != [canonical(name.project)]:
        raise Failure("its METADATA names the project {!r}, unlike its name".format(", ".join(projects)))


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
