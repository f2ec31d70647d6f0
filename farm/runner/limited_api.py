"""Whether an abi3 wheel was compiled for the stable ABI. Symbols do not show what macros put in."""

import os
import re
import subprocess
from contextlib import suppress
from typing import Dict, List, Optional, Set

from .compilers import Call
from .wheels.facts import Facts, some

# From this version on, None, True and False are never freed, and its headers may stop counting their uses.
_IMMORTAL_SINCE = 12
_WRITES_A_FILE = ("-o", "-MF", "-MT", "-MQ")


def check_limited_api(compiles: Dict[str, Call], oldest: int, facts: Facts) -> None:
    """`compiles` go by their source files, and `oldest` is the minor version in the wheel's tag."""
    by_problem: Dict[str, Set[str]] = {}
    for source, call in compiles.items():
        problem = _problem(source, _macros(call), oldest)
        if problem:
            by_problem.setdefault(problem, set()).add(os.path.basename(source))
    for problem, files in sorted(by_problem.items()):
        facts.warn("abi3", f"the wheel is tagged cp3{oldest}-abi3, but {some(files)} {problem}")


def _macros(call: Call) -> Dict[str, str]:
    words: List[str] = []
    for before, word in zip(["", *call.words], call.words):
        if before not in _WRITES_A_FILE and not word.startswith(("-o", "-M", "-Wp,-M")) and word != "-c":
            words.append(word)
    with suppress(OSError):
        ran = subprocess.run(
            [call.compiler, *words, "-E", "-dM"],
            cwd=call.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        return dict(re.findall(r"^#define (Py_\w+) ?(.*)", os.fsdecode(ran.stdout), re.M))
    return {}


def _problem(source: str, macros: Dict[str, str], oldest: int) -> Optional[str]:
    if "Py_PYTHON_H" not in macros:
        return None
    advice = f"define Py_LIMITED_API as 0x03{oldest:02X}0000"
    if "Py_LIMITED_API" not in macros:
        return f"was compiled for one Python, and may give wrong results on others; {advice}"
    level = re.match(r"\(?0[xX]0?3([0-9a-fA-F]{2})", macros["Py_LIMITED_API"])
    if level and int(level.group(1), 16) > oldest:
        return f"was compiled for 3.{int(level.group(1), 16)} and later; {advice}, or change the tag"
    if oldest < _IMMORTAL_SINCE and macros.get("Py_RETURN_NONE") == "return Py_None":
        with suppress(OSError), open(source, "rb") as text:
            if re.search(rb"Py_RETURN_(NONE|TRUE|FALSE|NOTIMPLEMENTED)", text.read()):
                return (
                    "uses Py_RETURN_NONE or its like, which with this Python's headers can crash Python 3.11 "
                    "and older; add one of those to the matrix, so that it builds the wheel"
                )
    return None
