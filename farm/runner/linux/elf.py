"""As much of a 64-bit, little-endian ELF file as linking and loading depend on."""

import mmap
import struct
from typing import Dict, Iterator, List, NamedTuple, Set, Tuple, Union

Content = Union[bytes, bytearray, mmap.mmap]

MAGIC = b"\x7fELF\x02\x01"
SYMTAB, DYNAMIC, DYNSYM = 2, 6, 11
VERDEF, VERNEED, VERSYM = 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
LOCAL, GLOBAL, WEAK, UNIQUE = 0, 1, 2, 10
_SHARED_OBJECT = 3
_INTERPRETER, _STACK = 3, 0x6474E551
_NEEDED, _RPATH, _RUNPATH = 1, 15, 29

DAMAGE = (struct.error, IndexError, ValueError, OverflowError)
"""What a file raises that only starts as ELF does."""


class Section(NamedTuple):
    header: int
    """This and `start` are places in the whole content."""
    name: str
    kind: int
    flags: int
    start: int
    size: int
    link: int


class Symbol(NamedTuple):
    entry: int
    """Its place in the whole content."""
    name: str
    binding: int
    is_defined: bool


class Elf:
    def __init__(self, content: Content, start: int = 0) -> None:
        """`start` is where the file begins, as in an archive."""
        self.content, self._start = content, start
        (table,) = struct.unpack_from("<Q", content, start + 0x28)
        stride, count, names = struct.unpack_from("<HHH", content, start + 0x3A)
        headers = [start + table + number * stride for number in range(count)]
        rows = [struct.unpack_from("<IIQ8xQQI", content, header) for header in headers]
        self.sections = [
            Section(
                header, self._text(start + rows[names][3] + name), kind, flags, start + offset, size, link
            )
            for header, (name, kind, flags, offset, size, link) in zip(headers, rows)
        ]

    def _text(self, place: int) -> str:
        return self.content[place : self.content.find(b"\0", place)].decode("utf-8", "replace")

    def of_kind(self, kind: int) -> List[Section]:
        return [section for section in self.sections if section.kind == kind]

    def symbols(self, kind: int = DYNSYM) -> Iterator[Symbol]:
        for table in self.of_kind(kind):
            names = self.sections[table.link].start
            for entry in range(table.start, table.start + table.size, 24):
                name, info, section = struct.unpack_from("<IBxH", self.content, entry)
                yield Symbol(entry, self._text(names + name), info >> 4, bool(section))

    def exports(self) -> Set[str]:
        return {symbol.name for symbol in self.symbols() if symbol.is_defined and symbol.binding != LOCAL}

    def imports(self) -> Set[str]:
        """Without the weak ones, which may be missing."""
        return {
            symbol.name for symbol in self.symbols() if not symbol.is_defined and symbol.binding == GLOBAL
        }

    def _dynamic(self, *tags: int) -> Iterator[str]:
        for table in self.of_kind(DYNAMIC):
            for entry in range(table.start, table.start + table.size, 16):
                tag, value = struct.unpack_from("<qQ", self.content, entry)
                if tag in tags:
                    yield self._text(self.sections[table.link].start + value)

    def needed(self) -> List[str]:
        return list(self._dynamic(_NEEDED))

    def run_path(self) -> List[str]:
        folders = (folder for text in self._dynamic(_RPATH, _RUNPATH) for folder in text.split(":"))
        return list(dict.fromkeys(filter(None, folders)))

    def _chain(self, place: int, link_at: int) -> Iterator[int]:
        step = 1
        while step:
            yield place
            (step,) = struct.unpack_from("<I", self.content, place + link_at)
            place += step

    def needed_versions(self) -> Iterator[Tuple[str, str]]:
        """Such as `("libc.so.6", "GLIBC_2.17")`."""
        for table in self.of_kind(VERNEED):
            names = self.sections[table.link].start
            for need in self._chain(table.start, 12):
                library, first = struct.unpack_from("<4xII", self.content, need)
                for version in self._chain(need + first, 12):
                    (name,) = struct.unpack_from("<8xI", self.content, version)
                    yield self._text(names + library), self._text(names + name)

    def defined_versions(self) -> Dict[int, str]:
        """By the numbers that the VERSYM section uses."""
        found = {}
        for table in self.of_kind(VERDEF):
            for definition in self._chain(table.start, 16):
                number, first = struct.unpack_from("<4xH6xI", self.content, definition)
                (name,) = struct.unpack_from("<I", self.content, definition + first)
                found[number] = self._text(self.sections[table.link].start + name)
        return found

    def _segments(self) -> Dict[int, int]:
        """The flags of each kind."""
        (table,) = struct.unpack_from("<Q", self.content, self._start + 0x20)
        stride, count = struct.unpack_from("<HH", self.content, self._start + 0x36)
        places = (self._start + table + number * stride for number in range(count))
        return dict(struct.unpack_from("<II", self.content, place) for place in places)

    def is_library(self) -> bool:
        (kind,) = struct.unpack_from("<H", self.content, self._start + 0x10)
        return kind == _SHARED_OBJECT and _INTERPRETER not in self._segments()

    def wants_executable_stack(self) -> bool:
        """A file that does not say is taken to want one."""
        return bool(self._segments().get(_STACK, 1) & 1)
