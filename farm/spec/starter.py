"""A first matrix file for the project in a folder."""

import json
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from farm.errors import InputError

_BAZEL_ROOTS = ("MODULE.bazel", "WORKSPACE", "WORKSPACE.bazel")
_NOT_PACKAGES = {"test", "tests", "doc", "docs", "example", "examples", "benchmarks", "scripts", "tools"}


def starter(folder: Path, source: str, pythons: Sequence[str]) -> str:
    """`source` is the folder as the matrix file names it, and `pythons` are those of the default image."""
    project = _project(folder)
    with suppress(ValueError):
        allowed = SpecifierSet(str(project.get("requires-python", "")))
        pythons = [python for python in pythons if f"{python}.99" in allowed] or pythons
    lines = ["[source]", f"path = {json.dumps(source, ensure_ascii=False)}", "", "[matrix]"]
    lines += [f"python = {json.dumps(list(pythons))}", '# accelerator = ["cpu", "cu129"]', ""]
    if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
        lines += ["[build]", 'recipe = "bazel"', f"targets = {json.dumps(_wheel_targets(folder))}", ""]
    # With no better guess, the test still shows that the wheel installs with all that it needs.
    module = _module(folder, str(project.get("name", "")))
    test = f"python -c 'import {module}'" if module else "python -m pip check"
    return "\n".join([*lines, "[test]", f"run = {json.dumps([test])}", ""])


def _project(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(tomllib.loads((folder / "pyproject.toml").read_text("utf-8-sig")).get("project", {}))
    return {}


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
