"""Why two builds wrote different text, and what cures that."""

import re
from collections import Counter
from dataclasses import dataclass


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


def causes_in_text(first: str, second: str, around: Circumstances, guess: bool = True) -> list[Cause]:
    """What a cause explains is taken out before the next is tried. `guess` lets the rest count as random."""
    found = []
    for cause, pattern in _TELLING.items():
        if sorted(pattern.findall(first)) != sorted(pattern.findall(second)):
            found.append(cause)
            first, second = pattern.sub("", first), pattern.sub("", second)
    moments = zip(_UNIX_TIME.findall(first), _UNIX_TIME.findall(second), strict=False)
    if any(a != b and around.is_the_clock(int(a), int(b)) for a, b in moments):
        found.append(DATE)
        first, second = _UNIX_TIME.sub("", first), _UNIX_TIME.sub("", second)
    if second.count(around.second_hostname) > first.count(around.second_hostname):
        # What stands in its place in the first build would otherwise pass for a random number.
        return [*dict.fromkeys(found), HOSTNAME]
    words = _WORD.findall(first), _WORD.findall(second)
    gone, new = Counter(words[0]) - Counter(words[1]), Counter(words[1]) - Counter(words[0])
    if words[0] != words[1] and not gone and not new:
        found.append(ORDER)
    elif _are_counts(gone, new, around.cpus):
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
