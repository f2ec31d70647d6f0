"""Where two builds of one file differ: the member of the wheel, the section, the strings, and why."""

import re
import zipfile
import zlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import AnyStr

from farm.files import CHUNK
from farm.wheels.binaries import PE_HEADER, Content, Section, mapped, sections

_MOST_EXPLAINED = 20
_MOST_STRINGS = 5
_WIDTH = 160
_EXCERPT = 8 << 20
"""How much of each section is searched for strings, from its first difference on."""
_PRINTABLE = re.compile(rb"[\t -~]{4,}")
_ID_SECTIONS = {".note.gnu.build-id", ".gnu_debuglink", ".buildid"}
_GZIP = b"\x1f\x8b"


@dataclass(frozen=True)
class Cause:
    name: str
    cure: str


@dataclass(frozen=True)
class Circumstances:
    """What is known to have differed between the two builds. Each pair has the first build's first."""

    times: tuple[tuple[float, float], tuple[float, float]]
    cpus: tuple[int, int]
    second_hostname: str

    def is_the_clock(self, first: float, second: float) -> bool:
        # A worker's clock may be off, and a build may write its local time.
        slack = 86400
        return all(a - slack <= n <= b + slack for n, (a, b) in zip((first, second), self.times, strict=True))


DATE = Cause("a date", "Take the time from $SOURCE_DATE_EPOCH instead of the clock, or leave it out.")
TEMPORARY_PATH = Cause(
    "a temporary path",
    "Build in a folder with a fixed name, or hide the path with -ffile-prefix-map=FOLDER=. "
    "(for nvcc, --objdir-as-tempdir).",
)
RANDOM = Cause(
    "a random number",
    "Give the generator a fixed seed, or derive the value from the inputs (for GCC, -frandom-seed=FILE).",
)
ORDER = Cause("file order", "Sort what comes from a folder listing, a set or parallel jobs before using it.")
BUILD_ID = Cause(
    "a build id",
    "Link with -Wl,--build-id=sha1. If it is that already, the stripped debugging data differs: "
    "keep it with build.outputs, and verify again.",
)
LINK_TIME = Cause(
    "the linker's time stamp", "Link with /Brepro, or under MinGW with -Wl,--no-insert-timestamp."
)
HOSTNAME = Cause("the host name", "Leave the machine's name out, or write a fixed one.")
CORES = Cause(
    "the number of cores", "Let $FARM_CPUS decide how much runs at once, but never what is written."
)

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_TELLING = {
    TEMPORARY_PATH: re.compile(
        r"(?:/tmp/|/var/tmp/|[\\/]Te?mp[\\/])[^\s'\"]+|tmpxft_[\w-]+|\btmp(?:\.\w{10}|[a-z0-9_]{8})\b"
    ),
    DATE: re.compile(
        r"20\d\d[-/.]\d\d[-/.]\d\d|(?<![\d:])\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?"
        rf"|{_MONTH}\w* +\d\d?\b|\b\d\d? {_MONTH}"
        r"|(?<!\d)20\d\d(?:0\d|1[0-2])[0-3]\d(?:[T_.-]?[0-2]\d[0-5]\d(?:[0-5]\d)?)?(?!\d)"
    ),
}
# Seconds since 1970, or their thousandths, millionths or billionths.
_UNIX_TIME = re.compile(r"(?<![\d.])(\d{10})(?:\d{3}){0,3}(?:\.\d+)?(?!\d)")
_WORD = re.compile(r"[^\W_]+")


def _in_text(first: str, second: str, builds: Circumstances, guess: bool = True) -> list[Cause]:
    """What a cause explains is taken out before the next is tried. `guess` lets the rest count as random."""
    found = []
    for cause, pattern in _TELLING.items():
        if sorted(pattern.findall(first)) != sorted(pattern.findall(second)):
            found.append(cause)
            first, second = pattern.sub("", first), pattern.sub("", second)
    moments = zip(_UNIX_TIME.findall(first), _UNIX_TIME.findall(second), strict=False)
    if any(a != b and builds.is_the_clock(int(a), int(b)) for a, b in moments):
        found.append(DATE)
        first, second = _UNIX_TIME.sub("", first), _UNIX_TIME.sub("", second)
    if second.count(builds.second_hostname) > first.count(builds.second_hostname):
        # What stands in its place in the first build would otherwise pass for a random number.
        return [*dict.fromkeys(found), HOSTNAME]
    words = _WORD.findall(first), _WORD.findall(second)
    gone, new = Counter(words[0]) - Counter(words[1]), Counter(words[1]) - Counter(words[0])
    if words[0] != words[1] and not gone and not new:
        found.append(ORDER)
    elif _are_counts(gone, new, builds.cpus):
        found.append(CORES)
    elif gone and new and (guess or not found) and _look_random(gone, new):
        found.append(RANDOM)
    return list(dict.fromkeys(found))


def _are_counts(gone: Counter[str], new: Counter[str], cpus: tuple[int, int]) -> bool:
    numbers = [{re.sub(r"^\D+", "", word) for word in words} for words in (gone, new)]
    return numbers == [{str(cpus[0])}, {str(cpus[1])}]


def _look_random(gone: Counter[str], new: Counter[str]) -> bool:
    has_digits = any(letter.isdigit() for word in gone + new for letter in word)
    return has_digits or sorted(map(len, gone)) == sorted(map(len, new))


@dataclass(frozen=True)
class Difference:
    file: str
    member: str | None = None
    sections: list[str] = field(default_factory=list)
    first: list[str] = field(default_factory=list)
    second: list[str] = field(default_factory=list)
    """Some of the strings that only that build has."""
    causes: list[Cause] = field(default_factory=list)


def compare(name: str, first: Path, second: Path, builds: Circumstances) -> list[Difference]:
    # A further output may have any name.
    if not (name.endswith(".whl") and zipfile.is_zipfile(first) and zipfile.is_zipfile(second)):
        with mapped(first.open("rb")) as one, mapped(second.open("rb")) as other:
            return [_in_contents(name, None, one, other, builds)]
    with zipfile.ZipFile(first) as old, zipfile.ZipFile(second) as new:
        found = in_names(name, old.namelist(), new.namelist(), builds)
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
                found.append(_in_contents(name, member, one, other, builds))
    return [*found, *(Difference(name, member) for member in changed[_MOST_EXPLAINED:])] or [Difference(name)]


def in_names(file: str, first: list[str], second: list[str], builds: Circumstances) -> list[Difference]:
    gone, new = sorted(set(first) - set(second)), sorted(set(second) - set(first))
    if not gone and not new:
        return []
    causes = _in_text("\n".join(gone), "\n".join(new), builds)
    return [Difference(file, "(the names of its files)", [], *_samples(gone, new), causes)]


def _mode(member: zipfile.ZipInfo) -> str:
    return f"mode {member.external_attr >> 16 & 0o777:o}"


def _in_contents(
    file: str, member: str | None, first: Content, second: Content, builds: Circumstances
) -> Difference:
    parts = sections(first), sections(second)
    names: list[str] = []
    if all(parts):
        names, texts, causes = _in_sections(first, second, *parts, builds)
    else:
        excerpts = _excerpts(first, second, (0, len(first)), (0, len(second))) or (b"", b"")
        is_text = not any(b"\0" in excerpt or excerpt.startswith(_GZIP) for excerpt in excerpts)
        one, other = (
            excerpt.decode(errors="replace") if is_text else _strings(excerpt) for excerpt in excerpts
        )
        texts = one, other
        if is_text:
            causes = _in_text(one, other, builds)
        else:
            causes = _in_packed(first, second, builds) or _in_binary(texts, [excerpts], builds)
    lines = texts[0].splitlines(), texts[1].splitlines()
    have = set(lines[0]), set(lines[1])
    gone, new = [s for s in lines[0] if s not in have[1]], [s for s in lines[1] if s not in have[0]]
    return Difference(file, member, names, *_samples(gone, new), causes)


def _in_sections(
    first: Content, second: Content, ours: list[Section], theirs: list[Section], builds: Circumstances
) -> tuple[list[str], tuple[str, str], list[Cause]]:
    others = {section.name: section for section in theirs}
    differing = {
        a: excerpts
        for a in ours
        if (b := others.get(a.name))
        and (excerpts := _excerpts(first, second, (a.start, a.size), (b.start, b.size)))
    }
    names = [section.name for section in differing] + sorted({a.name for a in ours} ^ others.keys())
    readable = [excerpts for section, excerpts in differing.items() if section.holds_text]
    one, other = ("\n".join(_strings(excerpts[side]) for excerpts in readable) for side in (0, 1))
    # An id or a stamp that is a digest changes with anything else, so it is the cause only on its own.
    if names and set(names) <= _ID_SECTIONS:
        return names, ("", ""), [BUILD_ID]
    stamps = [
        [int.from_bytes(w[8:12], "little") for w in ws] for s, ws in differing.items() if s.name == PE_HEADER
    ]
    causes = [LINK_TIME] if any(a != b and builds.is_the_clock(a, b) for a, b in stamps) else []
    rest = [ws for section, ws in differing.items() if section.name not in (*_ID_SECTIONS, PE_HEADER)]
    if causes:
        return names, (one, other), causes + _in_text(one, other, builds, guess=False)
    return names, (one, other), _in_binary((one, other), rest, builds)


def _in_binary(
    texts: tuple[str, str], excerpts: list[tuple[bytes, bytes]], builds: Circumstances
) -> list[Cause]:
    told = _in_text(*texts, builds, guess=False)
    if told not in ([], [RANDOM]):
        return told
    if not excerpts or any(len(one) != len(other) for one, other in excerpts):
        return told
    places = [(one, other, _parting(one, other)) for one, other in excerpts]
    for one, other, place in places:
        for start in range(max(0, place - 3), place + 1):
            if builds.is_the_clock(
                *(int.from_bytes(side[start : start + 4], "little") for side in (one, other))
            ):
                return [DATE]
    if not told and any(
        len(one) > place + 16 and sorted(one) == sorted(other) for one, other, place in places
    ):
        return [ORDER]
    return [RANDOM]


def _in_packed(first: Content, second: Content, builds: Circumstances) -> list[Cause]:
    """Archives date their members, and compression hides the strings."""
    if first[:2] == second[:2] == _GZIP:
        try:
            one, other = (
                zlib.decompressobj(31).decompress(side[:_EXCERPT], _EXCERPT) for side in (first, second)
            )
        except zlib.error:
            return []
        stamped = [DATE] if first[4:8] != second[4:8] else []
        inner = _in_contents("", None, one, other, builds).causes if one != other else []
        return list(dict.fromkeys(stamped + inner))
    if first[257:262] == second[257:262] == b"ustar" and first[136:148] != second[136:148]:
        return [DATE]
    if first[:4] == second[:4] == b"PK\x03\x04" and first[10:14] != second[10:14]:
        return [DATE]
    return []


def _excerpts(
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
            return both(max(0, offset - 4096), _EXCERPT)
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
