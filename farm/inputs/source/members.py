"""Read the members of a tar or zip archive that nobody has vouched for."""

import calendar
import errno
import gzip
import lzma
import re
import stat
import tarfile
import zipfile
import zlib
from pathlib import Path

from farm.errors import InputError
from farm.files import read_up_to
from farm.inputs.source.git.command import decode
from farm.inputs.source.spool import SpoolWriter
from farm.inputs.source.trees import FOLDER, LINK, LONGEST_PATH, Entry, check_contained, file_mode, is_rooted

_LONGEST_HEADER = 1 << 20
_EXTENDED_HEADERS = (
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
)
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    OverflowError,
    RuntimeError,  # An encrypted zip, or an unknown compression.
    ValueError,
)


def read_archive(file: Path, writer: SpoolWriter) -> None:
    with file.open("rb") as stream:
        # zipfile.is_zipfile also says yes to a plain tar whose last member is a zip.
        is_zip = stream.read(4) in (b"PK\3\4", b"PK\5\6")
    try:
        (_read_zip if is_zip else _read_tar)(file, writer)
    except (*_DAMAGE, OSError) as error:
        # Damaged bzip2 data is an OSError with no number, and a seek to before a zip's start is EINVAL.
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        reason = str(error).partition("\n")[0].rstrip(":")
        raise InputError(
            f"{writer.where}: This is not a whole tar or zip archive ({reason}).",
            "Give a zip file, or a tar file that is plain or compressed with gzip, bzip2 or xz.",
        ) from error
    writer.entries.pop("", None)
    check_contained(writer.entries, writer.where)
    _strip_top_folder(writer)


def _tidy(name: str) -> str:
    """Drop the `./` and doubled slashes of harmless names. Harmful ones are kept, to be refused."""
    return name if is_rooted(name) else "/".join(part for part in name.split("/") if part not in ("", "."))


def _refuse(writer: SpoolWriter, name: str, what: str) -> InputError:
    return InputError(f"{writer.where}: {name!r} is {what}.", "Remove it from the archive.")


class _Member(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """tarfile's hook for subclasses. It would read an extended header of any size into memory."""
        if self.type in _EXTENDED_HEADERS and not 0 <= self.size <= _LONGEST_HEADER:
            raise tarfile.TarError(f"a header is over {_LONGEST_HEADER >> 20} MiB")
        return super()._proc_member(archive)  # type: ignore[misc, no-any-return]


def _reserve(writer: SpoolWriter, name: str, size: int, target: str = "") -> None:
    writer.reserve(_tidy(name), size, target)
    if re.match(r"[A-Za-z]:[/\\]", name):
        raise _refuse(writer, name, "an absolute Windows path")


def _reserve_tar(archive: tarfile.TarFile, writer: SpoolWriter) -> None:
    """A hard link is unpacked as a copy, and a sparse file with its holes filled."""
    seen: dict[str, tuple[int, str]] = {}
    for member in archive:
        # tarfile keeps every member, and has applied these already.
        member.pax_headers = {}
        own = member.size, member.linkname
        size, target = seen.get(_tidy(member.linkname), own) if member.islnk() else own
        _reserve(writer, member.name, size, target)
        seen[_tidy(member.name)] = size, target


def _read_tar(file: Path, writer: SpoolWriter) -> None:
    with tarfile.open(file, encoding="utf-8", tarinfo=_Member) as archive:
        _reserve_tar(archive, writer)
        for member in archive:
            path = _tidy(member.name)
            writer.time = max(writer.time, int(member.mtime))
            if member.isdir():
                writer.add(path, Entry(FOLDER, 0, ""))
            elif member.issym():
                writer.add(path, Entry(LINK, 0, member.linkname))
            elif member.islnk():
                original = writer.entries.get(_tidy(member.linkname))
                if original is None or original.mode == FOLDER:
                    raise _refuse(
                        writer, member.name, "a hard link to something that is no file of the archive"
                    )
                writer.add(path, original)
            elif member.isfile() and (stream := archive.extractfile(member)):
                writer.add_file(path, file_mode(member.mode), read_up_to(stream, member.size))
            else:
                raise _refuse(writer, member.name, "a device or a pipe")


def _read_zip(file: Path, writer: SpoolWriter) -> None:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            _reserve(writer, member.filename.replace("\\", "/"), member.file_size)
        for member in archive.infolist():
            # Some Windows programs separate folders with backslashes.
            name = member.filename.replace("\\", "/")
            path, mode = _tidy(name), member.external_attr >> 16
            if path.partition("/")[0] == "__MACOSX":
                continue
            if 1 <= member.date_time[1] <= 12:
                writer.time = max(writer.time, calendar.timegm(member.date_time))
            with archive.open(member) as stream:
                if name.endswith("/") or stat.S_ISDIR(mode):
                    writer.add(path, Entry(FOLDER, 0, ""))
                elif stat.S_ISLNK(mode):
                    target = decode(stream.read(LONGEST_PATH + 1))
                    writer.reserve_target(target)
                    writer.add(path, Entry(LINK, 0, target))
                elif stat.S_IFMT(mode) in (0, stat.S_IFREG):
                    writer.add_file(path, file_mode(mode), read_up_to(stream, member.file_size))
                else:
                    raise _refuse(writer, name, "a device or a pipe")


def _strip_top_folder(writer: SpoolWriter) -> None:
    tops = {path.partition("/")[0] for path in writer.entries}
    if len(tops) == 1 and writer.entries.get(tops.pop(), Entry(FOLDER, 0, "")).mode == FOLDER:
        writer.entries = {path.partition("/")[2]: e for path, e in writer.entries.items() if "/" in path}
