"""setuptools compiles an extension's files one after another. This gives it all of the job's cores."""

import os
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any, List

_MEGABYTES_OF_A_COMPILER = 1024


def compile_in_parallel() -> None:
    """Call this after importing setuptools. Objects are linked in the same order, so the bytes stay."""
    asked = os.environ.get("MAX_JOBS", "1")
    jobs = min(
        int(asked) if asked.isdigit() else 1, int(os.environ["FARM_MEMORY"]) // _MEGABYTES_OF_A_COMPILER
    )
    if jobs < 2:
        return
    base = import_module("distutils.ccompiler").CCompiler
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
