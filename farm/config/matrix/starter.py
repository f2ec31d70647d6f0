"""A first matrix file for the project in a folder."""

import fnmatch
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from farm.config.toml.text import parse_toml
from farm.errors import InputError
from farm.text import decode

_BAZEL_ROOTS = ("MODULE.bazel", "WORKSPACE", "WORKSPACE.bazel")
_BUILD_FILES = ("pyproject.toml", "setup.cfg", "hatch.toml", "Makefile", ".bazelrc", "*.py")
_NESTED_BUILD_FILES = ("CMakeLists.txt", "*.cmake", "meson.build", "build.rs", "*build*.py", "*setup*.py")
_NOT_OF_THE_BUILD = {"conftest.py", "noxfile.py"}
_MOST_BYTES = 1 << 20
_NOT_PACKAGES = {"test", "tests", "doc", "docs", "example", "examples", "benchmarks", "scripts", "tools"}


def starter(folder: Path, source: str, pythons: Sequence[str]) -> str:
    """`source` is the folder as the matrix file names it, and `pythons` are those of the default image."""
    pyproject = _pyproject(folder)
    project = _table(pyproject, "project")
    with suppress(ValueError):
        allowed = SpecifierSet(str(project.get("requires-python", "")))
        pythons = [python for python in pythons if f"{python}.99" in allowed] or pythons
    lines = ["[source]", f"path = {json.dumps(source, ensure_ascii=False)}", "", "[matrix]"]
    lines += [f"python = {json.dumps(list(pythons))}", '# accelerator = ["cpu", "cu129"]', ""]
    if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
        lines += ["[build]", 'recipe = "bazel"', f"targets = {json.dumps(_wheel_targets(folder))}", ""]
    if "cibuildwheel" in _table(pyproject, "tool") or _looks_for_cibuildwheel(folder, pyproject):
        lines += [
            "[build.env]",
            "# Many projects otherwise leave out an extension that fails to compile.",
        ]
        lines += ['CIBUILDWHEEL = "1"', ""]
    # With no better guess, the test still shows that the wheel installs with all that it needs.
    module = _module(folder, str(project.get("name", "")))
    test = f"python -c 'import {module}'" if module else "python -m pip check"
    return "\n".join([*lines, "[test]", f"run = {json.dumps([test])}", ""])


def _text(file: Path) -> str:
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                return decode(stream.read(_MOST_BYTES + 1), "replace")
    return ""


def _pyproject(folder: Path) -> dict[str, Any]:
    with suppress(ValueError):
        return parse_toml(_text(folder / "pyproject.toml"))
    return {}


def _table(data: dict[str, Any], name: str) -> dict[str, Any]:
    return table if isinstance(table := data.get(name), dict) else {}


def _looks_for_cibuildwheel(folder: Path, pyproject: dict[str, Any]) -> bool:
    files = (file for file in _build_files(folder, pyproject) if file.name not in _NOT_OF_THE_BUILD)
    return any(re.search(r"\bCIBUILDWHEEL\b", _text(file)) for file in files)


def _build_files(folder: Path, pyproject: dict[str, Any]) -> Iterator[Path]:
    for pattern in _BUILD_FILES:
        yield from folder.glob(pattern)
    # A backend of the project's own, and the packages that setup.py takes its helpers from.
    backend = _table(pyproject, "build-system").get("backend-path")
    imported = re.findall(r"^[ \t]*(?:from|import) +(\w+)", _text(folder / "setup.py"), re.MULTILINE)
    helpers = [folder / str(name) for name in [*(backend if isinstance(backend, list) else []), *imported]]
    for top, folders, names in os.walk(folder):
        place = Path(top)
        # What is hidden, installed or deep down is somebody else's.
        is_last = len(place.relative_to(folder).parts) >= 3
        folders[:] = [] if is_last else [name for name in folders if _may_build(place / name)]
        is_helper = any(helper != folder and place.is_relative_to(helper) for helper in helpers)
        patterns = (*_NESTED_BUILD_FILES, "*.py") if is_helper else _NESTED_BUILD_FILES
        yield from (place / name for pattern in patterns for name in fnmatch.filter(names, pattern))


def _may_build(folder: Path) -> bool:
    is_other = folder.name.startswith(".") or folder.name in ("test", "tests", "node_modules")
    return not is_other and not os.path.exists(folder / "pyvenv.cfg")  # noqa: PTH110 - never raises


def _module(folder: Path, project: str) -> str | None:
    """Only a package that is named like the project is sure to be in the wheel."""
    name = re.sub(r"[-.]", "_", project or folder.name).lower()
    places = [folder / parent / name for parent in (".", "src", "python")]
    found = any((place / "__init__.py").is_file() or place.with_suffix(".py").is_file() for place in places)
    return name if found and name.isidentifier() and name not in _NOT_PACKAGES else None


def _wheel_targets(folder: Path) -> list[str]:
    if not any((folder / name).is_file() for name in _BAZEL_ROOTS):
        raise InputError(
            f"{folder} has no pyproject.toml, setup.py or Bazel workspace.",
            "Run `farm init` in the project's top folder.",
        )
    texts = [path.read_text("utf-8", "replace") for path in folder.glob("BUILD*") if path.is_file()]
    names = re.findall(r'\bname\s*=\s*"(\w*wheel)"', "\n".join(texts))
    return [f"//:{'wheel' if 'wheel' in names else names[0]}"] if names else ["//..."]
