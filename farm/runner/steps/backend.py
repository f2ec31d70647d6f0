"""`backend SPECIFICATION`: call a PEP 517 backend in the prepared environment."""

import importlib
import os
import re
import shutil
import sys
import traceback
from typing import Any, Dict, List

from ..places import Failure, Places, write_text
from ..protocol import Backend, decode

# Backends otherwise build in a folder with a random name, which gets into binaries and cache keys.
_BUILD_FOLDER_SETTING = {"mesonpy": "build-dir", "scikit_build_core.build": "build-dir"}
_MEGABYTES_OF_A_COMPILER = 1024


def main(places: Places, arguments: List[str]) -> int:
    wanted = decode(Backend, arguments[0])
    name, settings = wanted.backend, wanted.settings
    if name in _BUILD_FOLDER_SETTING:
        settings.setdefault(_BUILD_FOLDER_SETTING[name], places.root + "/build")
    sys.path[:0] = map(os.path.abspath, wanted.path)
    module, _, attributes = name.partition(":")
    try:
        backend: Any = importlib.import_module(module)
    except ImportError as error:
        traceback.print_exc()
        raise Failure(f"the backend {name} cannot be imported ({error}); add it to build.requires") from None
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    if module == "setuptools.build_meta":
        _compile_in_parallel()
    try:
        backend.build_wheel(places.out, settings or None)
    except (Exception, SystemExit):
        _mention_missing_requirements(places, backend, settings)
        raise
    return 0


def _mention_missing_requirements(places: Places, backend: Any, settings: Dict[str, Any]) -> None:
    """A backend may want more than pyproject.toml says. Only what is locked is installed."""
    try:
        asked = backend.get_requires_for_build_wheel(settings or None)
    except (Exception, SystemExit):
        return
    have = {pin.split("-")[0].lower() for pin in places.read_job().requirements}
    names = {text: re.sub(r"[-.]", "_", re.split(r"[^\w.-]", text)[0]).lower() for text in asked}
    missing = [text for text, name in names.items() if name not in have and not shutil.which(name)]
    if missing:
        reason = f"build failed, and the backend also asks for {missing}; add to build.requires"
        write_text(places.reason, reason)


def _compile_in_parallel() -> None:
    """setuptools compiles one file at a time. Objects are still linked in order, so the bytes stay."""
    asked = os.environ.get("MAX_JOBS", "1")
    jobs = min(
        int(asked) if asked.isdigit() else 1, int(os.environ["FARM_MEMORY"]) // _MEGABYTES_OF_A_COMPILER
    )
    if jobs < 2:
        return
    from concurrent.futures import ThreadPoolExecutor

    base = importlib.import_module("distutils.ccompiler").CCompiler
    in_turn = base.compile

    def compile(compiler: Any, sources: Any, *arguments: Any, **options: Any) -> Any:
        if len(sources) < 2 or not _is_stock(compiler):
            return in_turn(compiler, sources, *arguments, **options)
        with ThreadPoolExecutor(jobs) as workers:
            longest_first = sorted(set(sources), key=_size, reverse=True)
            tasks = {s: workers.submit(in_turn, compiler, [s], *arguments, **options) for s in longest_first}
            try:
                objects: List[str] = [name for source in sources for name in tasks[source].result()]
            finally:
                for task in tasks.values():
                    task.cancel()
        return objects

    base.compile = compile


def _is_stock(compiler: Any) -> bool:
    """A setup.py that swaps the compiler for each file, as for nvcc, counts on one file at a time."""
    methods = (getattr(compiler, name, None) for name in ("_compile", "_setup_compile", "spawn"))
    homes = (getattr(method, "__module__", None) or "" for method in methods)
    return all(home.startswith(("distutils.", "setuptools._distutils.")) for home in homes)


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.exists(path) else 0
