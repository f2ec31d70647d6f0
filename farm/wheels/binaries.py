"""What is in the compiled files of a wheel: sections, glibc versions and CUDA architectures."""

import mmap
import re
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast

from farm.files import CHUNK

Content = bytes | mmap.mmap

ELF, PE = b"\x7fELF", b"MZ"
PE_HEADER = "PE header"
# The magic number, version 1, and a header of 16 bytes.
_FATBIN = b"\x50\xed\x55\xba\x01\x00\x10\x00"
_KINDS_OF_CODE = {1: "compute", 2: "sm"}
_ELF_EXECUTABLE, _PE_EXECUTABLE = 0x4, 0x20000000


@dataclass(frozen=True)
class Section:
    name: str
    start: int
    size: int
    holds_text: bool
    """False for code and tables, in which printable bytes are mere chance."""


@contextmanager
def mapped(stream: IO[bytes]) -> Iterator[Content]:
    """The stream's bytes without holding them in memory, since one library may have gigabytes."""
    with stream, tempfile.TemporaryFile() as file:
        shutil.copyfileobj(stream, file, CHUNK)
        file.flush()
        if not file.tell():
            yield b""
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield content


def binaries(wheel: Path) -> Iterator[tuple[str, Content]]:
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                start = member.read(len(_FATBIN))
            if start.startswith((ELF, PE, _FATBIN)):
                with mapped(archive.open(name)) as content:
                    yield name, content


def sections(content: Content) -> list[Section]:
    """Empty for a file that is neither ELF nor PE, or is too broken to tell."""
    with _passing_over_damage():
        if content[:4] == ELF:
            return _elf_sections(content)
        if content[:2] == PE:
            return _pe_sections(content)
    return []


def _passing_over_damage() -> suppress:
    from elftools.common.exceptions import ELFError

    return suppress(ELFError, struct.error, ValueError, OverflowError)


def _elf(content: Content) -> Any:
    from elftools.elf.elffile import ELFFile

    return ELFFile(BytesIO(content) if isinstance(content, bytes) else cast(IO[bytes], content))


def _elf_sections(content: Content) -> list[Section]:
    found = []
    for section in _elf(content).iter_sections():
        if (kind := section["sh_type"]) not in ("SHT_NULL", "SHT_NOBITS"):
            holds_text = kind in ("SHT_PROGBITS", "SHT_STRTAB") and not section["sh_flags"] & _ELF_EXECUTABLE
            found.append(Section(section.name, section["sh_offset"], section["sh_size"], holds_text))
    return found


def _pe_sections(content: Content) -> list[Section]:
    (header,) = struct.unpack_from("<I", content, 0x3C)
    signature, count, optional = struct.unpack_from("<4s2xH12xH", content, header)
    if signature != b"PE\0\0":
        return []
    found = [Section(PE_HEADER, header, 24 + optional, holds_text=False)]
    for entry in (header + 24 + optional + 40 * number for number in range(count)):
        name, size, start, flags = struct.unpack_from("<8s8xII12xI", content, entry)
        found.append(Section(name.rstrip(b"\0").decode("latin-1"), start, size, not flags & _PE_EXECUTABLE))
    return found


def newest_glibc(content: Content) -> tuple[int, int] | None:
    """The newest version of glibc that an ELF file asks for."""
    versions = []
    with _passing_over_damage():
        for section in _elf(content).iter_sections("SHT_GNU_verneed"):
            # In a damaged file the count may run to billions. An entry takes 16 bytes.
            most = min(section["sh_size"], len(content)) // 16
            entries = (need for _, needs in section.iter_versions() for need in needs)
            matches = (re.match(r"GLIBC_(\d+)\.(\d+)", need.name) for need in islice(entries, most))
            versions += [(int(match[1]), int(match[2])) for match in matches if match]
    return max(versions, default=None)


def cuda_architectures(content: Content) -> set[str]:
    """Such as `sm_90` and `compute_90`, from the headers of the fat binaries that nvcc embeds."""
    found: set[str] = set()
    start = content.find(_FATBIN, 0)
    while start >= 0:
        with suppress(struct.error):
            found |= _in_fatbin(content, start)
        start = content.find(_FATBIN, start + 1)
    return found


def _in_fatbin(content: Content, start: int) -> set[str]:
    place = start + 16
    end = place + struct.unpack_from("<Q", content, start + 8)[0]
    found = set()
    while place < end <= len(content):
        kind, header, payload, architecture = struct.unpack_from("<H2xIQ12xI", content, place)
        if not header:
            break
        if kind in _KINDS_OF_CODE:
            found.add(f"{_KINDS_OF_CODE[kind]}_{architecture}")
        place += header + payload
    # Entries that do not add up to the whole were only bytes that looked like the magic number.
    return found if place == end else set()
