"""What a project says it needs in order to be built. None of its code is run."""

import ast
import configparser
import re
import tomllib
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from farm.errors import InputError

if TYPE_CHECKING:
    from packaging.requirements import Requirement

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
    table = _table(read("pyproject.toml") or b"")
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
        requires += _from_setup_cfg(read) + _from_setup_py(read("setup.py") or b"")
    return BuildSystem(tuple(dict.fromkeys(requires)), backend, backend_path)


def _table(data: bytes) -> dict[str, object]:
    try:
        table = tomllib.loads(data.decode("utf-8-sig")).get("build-system", {})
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


def _from_setup_cfg(read: Read) -> tuple[str, ...]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    # setuptools reports a broken file in the build's log, in its own words.
    with suppress(configparser.Error):
        parser.read_string((read("setup.cfg") or b"").decode("utf-8-sig", "replace"))
    value = parser.get("options", "setup_requires", fallback="")
    # On a single line, setuptools takes a semicolon as a separator and not as the start of a marker.
    return _lines(value if "\n" in value else value.replace(";", "\n"))


def _from_setup_py(data: bytes) -> tuple[str, ...]:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(data)
    except (SyntaxError, ValueError, RecursionError):
        return ()
    # A name is trusted only if it is set once, unconditionally.
    stores = [n.id for n in ast.walk(module) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    constants = {
        target.id: statement.value
        for statement in module.body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name) and stores.count(target.id) == 1
    }
    found: tuple[str, ...] = ()
    for node in ast.walk(module):
        if isinstance(node, ast.keyword) and node.arg == "setup_requires":
            found += _literals(node.value, constants)
        elif isinstance(node, ast.Dict):
            for key, value in zip(node.keys, node.values, strict=True):
                if isinstance(key, ast.Constant) and key.value == "setup_requires":
                    found += _literals(value, constants)
    return found


def _literals(node: ast.expr, constants: dict[str, ast.expr]) -> tuple[str, ...]:
    """The requirements in a string, a list, or a sum of lists."""
    match node:
        case ast.Constant(value=str(text)):
            return _lines(text)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return tuple(line for item in items for line in _literals(item, constants))
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            sides = [constants.get(s.id, s) if isinstance(s, ast.Name) else s for s in (left, right)]
            # A sum of strings is pieces of one requirement.
            if not any(isinstance(side, ast.Constant | ast.JoinedStr) for side in sides):
                return _literals(left, constants) + _literals(right, constants)
        case ast.Name(id=name) if name in constants:
            return _literals(constants[name], {k: v for k, v in constants.items() if k != name})
    return ()


def run_time(texts: Iterable[str]) -> list["Requirement"]:
    """Without those of extras, and spelt one way, since backends respell what a project declares."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    requirements = [Requirement(text) for text in texts]
    for requirement in requirements:
        requirement.name = canonicalize_name(requirement.name)
    return [each for each in requirements if not re.search(r"\bextra\s*==", str(each.marker))]


def dependencies(read: Read) -> list[str]:
    """What the wheel will need at run time, as far as pyproject.toml or an sdist's PKG-INFO tells."""
    with suppress(ValueError, TypeError, KeyError):
        project = tomllib.loads((read("pyproject.toml") or b"").decode("utf-8-sig"))["project"]
        return list(map(str, run_time(project["dependencies"])))
    headers = (read("PKG-INFO") or b"").decode(errors="replace").replace("\r\n", "\n").partition("\n\n")[0]
    with suppress(ValueError):
        return list(map(str, run_time(re.findall(r"^Requires-Dist: *(.*)", headers, re.M))))
    return []
