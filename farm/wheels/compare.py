"""Where two builds of one file differ: the member of the wheel, the section, the strings, and why."""

import re
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import AnyStr

from farm.files import CHUNK
from farm.wheels.binaries import PE_HEADER, Content, Section, mapped, sections
from farm.wheels.causes import BUILD_ID, DATE, LINK_TIME, ORDER, RANDOM, Cause, Circumstances, causes_in_text

_MOST_EXPLAINED = 20
_MOST_STRINGS = 5
_WIDTH = 160
_WINDOW = 8 << 20
"""How much of each section is searched for strings, from its first difference on."""
_PRINTABLE = re.compile(rb"[\t -~]{4,}")
_ID_SECTIONS = {".note.gnu.build-id", ".gnu_debuglink", ".buildid"}
_GZIP = b"\x1f\x8b"


@dataclass(frozen=True)
class Difference:
    file: str
    member: str | None = None
    sections: list[str] = field(default_factory=list)
    first: list[str] = field(default_factory=list)
    second: list[str] = field(default_factory=list)
    """Some of the strings that only that build has."""
    causes: list[Cause] = field(default_factory=list)


def compare(name: str, first: Path, second: Path, around: Circumstances) -> list[Difference]:
    # A further output may have any name.
    if not (name.endswith(".whl") and zipfile.is_zipfile(first) and zipfile.is_zipfile(second)):
        with mapped(first.open("rb")) as one, mapped(second.open("rb")) as other:
            return [_in_contents(name, None, one, other, around)]
    with zipfile.ZipFile(first) as old, zipfile.ZipFile(second) as new:
        found = in_names(name, old.namelist(), new.namelist(), around)
        shared = [(m, new.getinfo(m.filename)) for m in old.infolist() if m.filename in new.NameToInfo]
        found += [
            Difference(name, a.filename, first=[_mode(a)], second=[_mode(b)])
            for a, b in shared
            if a.external_attr != b.external_attr
        ]
        changed = [
            a.filename
            for a, b in shared
            # RECORD only repeats the other files' digests.
            if (a.CRC, a.file_size) != (b.CRC, b.file_size) and not a.filename.endswith(".dist-info/RECORD")
        ]
        for member in changed[:_MOST_EXPLAINED]:
            with mapped(old.open(member)) as one, mapped(new.open(member)) as other:
                found.append(_in_contents(name, member, one, other, around))
    return [*found, *(Difference(name, member) for member in changed[_MOST_EXPLAINED:])] or [Difference(name)]


def in_names(file: str, first: list[str], second: list[str], around: Circumstances) -> list[Difference]:
    gone, new = sorted(set(first) - set(second)), sorted(set(second) - set(first))
    if not gone and not new:
        return []
    causes = causes_in_text("\n".join(gone), "\n".join(new), around)
    return [Difference(file, "(the names of its files)", [], *_samples(gone, new), causes)]


def _mode(member: zipfile.ZipInfo) -> str:
    return f"mode {member.external_attr >> 16 & 0o777:o}"


def _in_contents(
    file: str, member: str | None, first: Content, second: Content, around: Circumstances
) -> Difference:
    parts = sections(first), sections(second)
    names: list[str] = []
    if all(parts):
        names, texts, causes = _in_sections(first, second, *parts, around)
    else:
        windows = _windows(first, second, (0, len(first)), (0, len(second))) or (b"", b"")
        is_text = not any(b"\0" in window or window.startswith(_GZIP) for window in windows)
        one, other = (window.decode(errors="replace") if is_text else _strings(window) for window in windows)
        texts = one, other
        if is_text:
            causes = causes_in_text(one, other, around)
        else:
            causes = _in_packed(first, second, around) or _in_binary(texts, [windows], around)
    lines = texts[0].splitlines(), texts[1].splitlines()
    have = set(lines[0]), set(lines[1])
    gone, new = [s for s in lines[0] if s not in have[1]], [s for s in lines[1] if s not in have[0]]
    return Difference(file, member, names, *_samples(gone, new), causes)


def _in_sections(
    first: Content, second: Content, ours: list[Section], theirs: list[Section], around: Circumstances
) -> tuple[list[str], tuple[str, str], list[Cause]]:
    others = {section.name: section for section in theirs}
    differing = {
        a: windows
        for a in ours
        if (b := others.get(a.name))
        and (windows := _windows(first, second, (a.start, a.size), (b.start, b.size)))
    }
    names = [section.name for section in differing] + sorted({a.name for a in ours} ^ others.keys())
    readable = [windows for section, windows in differing.items() if section.holds_text]
    one, other = ("\n".join(_strings(windows[side]) for windows in readable) for side in (0, 1))
    # An id or a stamp that is a digest changes with anything else, so it is the cause only on its own.
    if names and set(names) <= _ID_SECTIONS:
        return names, ("", ""), [BUILD_ID]
    stamps = [
        [int.from_bytes(w[8:12], "little") for w in ws] for s, ws in differing.items() if s.name == PE_HEADER
    ]
    causes = [LINK_TIME] if any(a != b and around.is_the_clock(a, b) for a, b in stamps) else []
    rest = [ws for section, ws in differing.items() if section.name not in (*_ID_SECTIONS, PE_HEADER)]
    if causes:
        return names, (one, other), causes + causes_in_text(one, other, around, guess=False)
    return names, (one, other), _in_binary((one, other), rest, around)


def _in_binary(
    texts: tuple[str, str], windows: list[tuple[bytes, bytes]], around: Circumstances
) -> list[Cause]:
    told = causes_in_text(*texts, around, guess=False)
    if told not in ([], [RANDOM]):
        return told
    if not windows or any(len(one) != len(other) for one, other in windows):
        return told
    places = [(one, other, _parting(one, other)) for one, other in windows]
    for one, other, place in places:
        for start in range(max(0, place - 3), place + 1):
            if around.is_the_clock(
                *(int.from_bytes(side[start : start + 4], "little") for side in (one, other))
            ):
                return [DATE]
    if not told and any(
        len(one) > place + 16 and sorted(one) == sorted(other) for one, other, place in places
    ):
        return [ORDER]
    return [RANDOM]


def _in_packed(first: Content, second: Content, around: Circumstances) -> list[Cause]:
    """Archives date their members, and compression hides the strings."""
    if first[:2] == second[:2] == _GZIP:
        try:
            one, other = (
                zlib.decompressobj(31).decompress(side[:_WINDOW], _WINDOW) for side in (first, second)
            )
        except zlib.error:
            return []
        stamped = [DATE] if first[4:8] != second[4:8] else []
        inner = _in_contents("", None, one, other, around).causes if one != other else []
        return list(dict.fromkeys(stamped + inner))
    if first[257:262] == second[257:262] == b"ustar" and first[136:148] != second[136:148]:
        return [DATE]
    if first[:4] == second[:4] == b"PK\x03\x04" and first[10:14] != second[10:14]:
        return [DATE]
    return []


def _windows(
    first: Content, second: Content, ours: tuple[int, int], theirs: tuple[int, int]
) -> tuple[bytes, bytes] | None:
    """Both stretches, each a start and a size, from shortly before their first difference. None if equal."""

    def both(offset: int, size: int) -> tuple[bytes, bytes]:
        return (
            first[ours[0] + offset : ours[0] + min(offset + size, ours[1])],
            second[theirs[0] + offset : theirs[0] + min(offset + size, theirs[1])],
        )

    for offset in range(0, max(ours[1], theirs[1]), CHUNK):
        one, other = both(offset, CHUNK)
        if one != other:
            return both(max(0, offset - 4096), _WINDOW)
    return None


def _parting(one: AnyStr, other: AnyStr) -> int:
    shorter = min(len(one), len(other))
    return next((place for place in range(shorter) if one[place] != other[place]), shorter)


def _strings(content: bytes) -> str:
    return b"\n".join(_PRINTABLE.findall(content)).decode()


def _samples(gone: list[str], new: list[str]) -> tuple[list[str], list[str]]:
    """Long lines are cut to the place where they part."""
    first, second = gone[:_MOST_STRINGS], new[:_MOST_STRINGS]
    starts = [max(0, _parting(*pair) - _WIDTH // 2) for pair in zip(first, second, strict=False)]
    starts += [0] * _MOST_STRINGS

    def cut(lines: list[str]) -> list[str]:
        return [line[start : start + _WIDTH].strip() for line, start in zip(lines, starts, strict=False)]

    return cut(first), cut(second)
