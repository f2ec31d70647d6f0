"""Whether each of a wheel's files has a place of its own when it is installed."""

import configparser
import posixpath
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from farm.model.records import Flaw
from farm.wheels.audit.metadata import scripts_of

# Most systems have one folder for the first two.
_SCHEMES = {"purelib": "lib", "platlib": "lib", "scripts": "bin", "headers": "include", "data": "data"}


def place_flaws(wheel: Path) -> Iterator[Flaw]:
    claims: list[tuple[str, str]] = []
    with zipfile.ZipFile(wheel) as archive:
        for name in (name for name in archive.namelist() if not name.endswith("/")):
            moved = re.fullmatch(r"[^/]+\.data/([^/]+)(?:/(.+))?", name)
            if moved and not (moved[1] in _SCHEMES and moved[2]):
                yield Flaw(check="metadata", text=f"installers have no place for {name}", fails=True)
                return
            place = posixpath.normpath(f"{_SCHEMES[moved[1]]}/{moved[2]}" if moved else f"lib/{name}")
            claims.append((re.sub("^data/bin/", "bin/", place), name))
        with suppress(configparser.Error):
            claims += [(f"bin/{name}", f"the script {name}") for name, _ in scripts_of(archive)]
    if clash := _first_clash(claims):
        yield Flaw(check="same-place", text=f"{clash} install to one place", fails=True)
    elif "linux" not in wheel.stem.rpartition("-")[2] and (
        clash := _first_clash([(place.lower(), name) for place, name in claims])
    ):
        text = f"{clash} install to one place on Windows, which ignores case"
        yield Flaw(check="same-place", text=text, fails=not wheel.stem.endswith("-any"))


def _first_clash(claims: list[tuple[str, str]]) -> str | None:
    taken: dict[str, str] = {}
    for place, name in claims:
        if place in taken:
            return f"{taken[place]} and {name}"
        taken[place] = name
    for folder in dict.fromkeys(posixpath.dirname(place) for place in taken):
        for parent in (folder, *map(str, PurePosixPath(folder).parents)):
            if parent in taken:
                return f"the file {taken[parent]} and a folder of that name"
    return None
