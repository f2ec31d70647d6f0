"""What a project says it needs in order to be built. None of its code is run."""

import ast
import configparser
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from farm.config.toml.text import PastLimit, parse_toml
from farm.errors import InputError
from farm.runner.wheels.check import header_values
from farm.text import decode

LEGACY_REQUIRES = ("setuptools>=40.8.0", "wheel")
LEGACY_BACKEND = "setuptools.build_meta:__legacy__"

Read = Callable[[str], bytes | None]


@dataclass(frozen=True)
class BuildSystem:
    requires: tuple[str, ...]
    backend: str
    backend_path: tuple[str, ...]


def build_system(read: Read) -> BuildSystem:
    """`read` gives the bytes of a file in the project's folder, or None."""
    table = _table(read)
    backend = table.get("build-backend", LEGACY_BACKEND)
    if not isinstance(backend, str) or not backend.strip():
        raise InputError(
            "pyproject.toml: build-system.build-backend is not a name.",
            'Give one such as "setuptools.build_meta".',
        )
    if "requires" not in table and backend != LEGACY_BACKEND:
        raise InputError(
            "pyproject.toml: build-system.requires is missing.", f"List the packages that {backend} needs."
        )
    requires = _strings(table, "requires") if "requires" in table else LEGACY_REQUIRES
    backend_path = _strings(table, "backend-path")
    if "build-backend" not in table and not any(line.lower().startswith("setuptools") for line in requires):
        requires += LEGACY_REQUIRES
    # A backend kept in the project is most often a wrapper around setuptools.
    if backend.startswith("setuptools.") or backend_path:
        requires += _from_setup_cfg(_setup_file(read, "setup.cfg"))
        requires += _from_setup_py(_setup_file(read, "setup.py"))
    return BuildSystem(tuple(dict.fromkeys(requires)), backend, backend_path)


def _pyproject(read: Read) -> dict[str, Any]:
    # Backends read it too, and only as UTF-8.
    return parse_toml((read("pyproject.toml") or b"").decode("utf-8-sig"))


def _table(read: Read) -> dict[str, object]:
    try:
        table = _pyproject(read).get("build-system", {})
    except PastLimit as error:
        raise InputError(f"pyproject.toml:{error.line}: {error}.", "Simplify it.") from None
    except ValueError as error:
        raise InputError(
            f"pyproject.toml is not valid TOML: {error}.", "Correct it, and save it as UTF-8."
        ) from None
    if not isinstance(table, dict):
        raise InputError("pyproject.toml: build-system is not a table.", "Write it as [build-system].")
    return table


def _strings(table: dict[str, object], key: str) -> tuple[str, ...]:
    value = table.get(key, [])
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise InputError(f"pyproject.toml: build-system.{key} is not a list of strings.", "Make it one.")
    return tuple(value)


def _lines(text: str) -> tuple[str, ...]:
    lines = (line.partition(" #")[0].strip() for line in text.splitlines())
    return tuple(line for line in lines if line and not line.startswith("#"))


def _setup_file(read: Read, name: str) -> bytes:
    """Empty if there is nothing to find in it."""
    data = read(name) or b""
    if b"setup_requires" not in data.lower():
        return b""
    if len(data) > 1 << 20:
        raise InputError(
            f"{name} has setup_requires, and is larger than 1 MiB.",
            "Move those to build-system.requires in pyproject.toml.",
        )
    return data


def _parse_setup_cfg(data: bytes) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    # setuptools reports a broken file in the build's log, in its own words.
    with suppress(configparser.Error):
        parser.read_string(decode(data, "replace"))
    return parser


def stated(read: Read, field: str) -> tuple[str, str] | None:
    """The project's `name` or `version` where a file states it outright, and that file."""
    with suppress(ValueError, KeyError, TypeError):
        return str(_pyproject(read)["project"][field]), "pyproject.toml"
    for value in header_values((read("PKG-INFO") or b"").decode(errors="replace"), field):
        return value, "PKG-INFO"
    value = _parse_setup_cfg(read("setup.cfg") or b"").get("metadata", field, fallback="")
    # Others are such as `attr: demo.__version__`.
    return (value, "setup.cfg") if re.fullmatch(r"[\w.!+-]+", value) else None


def _from_setup_cfg(data: bytes) -> tuple[str, ...]:
    value = _parse_setup_cfg(data).get("options", "setup_requires", fallback="")
    # On a single line, setuptools takes a semicolon as a separator and not as the start of a marker.
    return _lines(value if "\n" in value else value.replace(";", "\n"))


def _from_setup_py(data: bytes) -> tuple[str, ...]:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(data)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # The last two mean deep nesting.
        return ()
    # A name is trusted only if it is set once, unconditionally.
    stores = Counter(
        n.id for n in ast.walk(module) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
    )
    constants = {
        target.id: statement.value
        for statement in module.body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name) and stores[target.id] == 1
    }
    found: list[ast.expr] = []
    for node in ast.walk(module):
        if isinstance(node, ast.keyword) and node.arg == "setup_requires":
            found.append(node.value)
        elif isinstance(node, ast.Dict):
            for key, value in zip(node.keys, node.values, strict=True):
                if isinstance(key, ast.Constant) and key.value == "setup_requires":
                    found.append(value)
    return tuple(_literals(found, constants))


def _literals(nodes: list[ast.expr], constants: dict[str, ast.expr]) -> Iterator[str]:
    """The requirements in strings, lists and sums of lists. A name is followed only the first time."""
    ahead, unread = nodes[::-1], dict(constants)
    while ahead:
        match ahead.pop():
            case ast.Constant(value=str(text)):
                yield from _lines(text)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                ahead += items[::-1]
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                sides = [constants.get(s.id, s) if isinstance(s, ast.Name) else s for s in (left, right)]
                # A sum of strings is pieces of one requirement.
                if not any(isinstance(side, ast.Constant | ast.JoinedStr) for side in sides):
                    ahead += [right, left]
            case ast.Name(id=name) if name in unread:
                ahead.append(unread.pop(name))


def run_time(texts: Iterable[str]) -> list[Requirement]:
    """Without those of extras, and spelt one way, since backends respell what a project declares."""
    requirements = [Requirement(text) for text in texts]
    for requirement in requirements:
        requirement.name = canonicalize_name(requirement.name)
    return [each for each in requirements if not re.search(r"\bextra\s*==", str(each.marker))]


def dependencies(read: Read) -> list[str]:
    """What the wheel will need at run time, as far as pyproject.toml or an sdist's PKG-INFO tells."""
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        return list(map(str, run_time(_pyproject(read)["project"]["dependencies"])))
    headers = (read("PKG-INFO") or b"").decode(errors="replace").replace("\r\n", "\n").partition("\n\n")[0]
    with suppress(ValueError, RecursionError):
        return list(map(str, run_time(re.findall(r"^Requires-Dist: *(.*)", headers, re.M))))
    return []
