"""Microsoft's compiler has four numberings. Here they all become _MSC_VER, which CUDA looks at."""

import re
from functools import cache

from farm.errors import InputError
from farm.recipes.tensorflow.compat.tables import limits
from farm.recipes.tensorflow.compat.versions import parse

VS_2019 = 1920
REDUCED_OPTIMIZE_HUGE_FUNCTIONS = 1924


@cache
def msc_versions(text: str) -> range:
    """Every _MSC_VER that the text may mean: one for "16.4" or "14.24.28314", and ten for "2019"."""
    pattern = r"(?:msvc|vs|visual studio)? ?(\d{1,9}(?:\.\d{1,9}){0,3})(?: update \d)?"
    match = re.fullmatch(pattern, text.strip().lower(), re.ASCII)
    major, *rest = parse(match[1]) if match else (0,)
    if 1600 <= major < 2000 and not rest:
        return range(major, major + 1)
    if major == 14 and rest and 1 <= rest[0] <= 9:  # 14.2 is the whole family of toolsets, v142
        return range(1900 + rest[0] * 10, 1910 + rest[0] * 10)
    if major in (14, 19) and rest and rest[0] < 100:
        return range(1900 + rest[0], 1901 + rest[0])
    for studio in limits().studios:
        if major in (studio.year, studio.major) and not rest:
            return range(studio.updates[0], studio.updates[-1] + 1)
        if major == studio.major:
            update = studio.updates[min(rest[0], len(studio.updates) - 1)]
            return range(update, update + 1)
    raise InputError(
        f"{text!r} is not a version of MSVC.",
        "Write a year (2019), a Visual Studio version (16.4), a toolset (14.29.30133) or _MSC_VER (1929).",
    )


def describe(text: str) -> str:
    versions = msc_versions(text)
    studios = [studio for studio in limits().studios if studio.updates[0] <= versions[0]]
    if not studios:
        return f"MSVC {text}"
    year = studios[-1].year
    return f"Visual Studio {year}" if str(year) in text.split() else f"Visual Studio {year} ({text})"


def all_versions() -> list[str]:
    """The years, and then each update."""
    studios = limits().studios
    updates = [f"{studio.major}.{minor}" for studio in studios for minor in range(len(studio.updates))]
    return [*(str(studio.year) for studio in studios), *updates]
