"""Whether a binary keeps to the stable ABI. The table of its symbols is the one that abi3audit uses."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from farm.model.records import Flaw
from farm.runner.wheels.facts import some
from farm.wheels.binaries import Content

_OF_PYTHON = ("Py", "_Py")


def windows_imports(content: Content) -> dict[str, set[str]]:
    """The names that a PE file takes from each of Python's DLLs."""
    import pefile  # type: ignore[import-untyped]

    entries: list[Any] = []
    with suppress(pefile.PEFormatError):
        binary = pefile.PE(data=content, fast_load=True)
        binary.parse_data_directories([pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]])
        entries = getattr(binary, "DIRECTORY_ENTRY_IMPORT", [])
    return {
        entry.dll.decode().lower(): {each.name.decode() for each in entry.imports if each.name}
        for entry in entries
        if re.fullmatch(rb"(?i)python3\d*t?\.dll", entry.dll)
    }


def abi3_flaws(member: str, imports: set[str], libraries: list[str], oldest: int) -> Iterator[Flaw]:
    """`imports` are the names that nothing in the wheel defines."""
    added = _added()
    wanted = {name for name in imports if name.startswith(_OF_PYTHON)}
    problems = [
        f"{name}, which only one Python has" for name in libraries if re.match(r"(lib)?python3\.?\d", name)
    ]
    if newer := [f"{name} (from 3.{added[name]})" for name in wanted if added.get(name, 0) > oldest]:
        problems.append(some(newer))
    if unstable := wanted - added.keys():
        problems.append(f"{some(unstable)}, which the stable ABI does not have")
    if problems:
        text = f"the wheel is tagged cp3{oldest}-abi3, but {member} needs {' and '.join(problems)}"
        yield Flaw(
            check="abi3", text=f"{text}; define Py_LIMITED_API to match, or change the tag", fails=True
        )


@cache
def _added() -> dict[str, int]:
    from abi3info import DATAS, FUNCTIONS  # type: ignore[import-untyped]

    return {symbol.name: item.added.minor for symbol, item in (*FUNCTIONS.items(), *DATAS.items())}
