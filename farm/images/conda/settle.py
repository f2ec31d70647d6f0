"""Change a layer's files, and give them fixed times and modes."""

import os
import re
import struct
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from farm.errors import ignoring
from farm.files import remove_tree

EPOCH = 946_684_800
# Bazel takes any date in its install base that is not years ahead for tampering. This is in 2100.
_FAR_FUTURE = 4_102_444_800
_BAZEL_INSTALL = "share/bazel/install/"


def replace_file(path: Path, content: str | bytes | bytearray, mode: int = 0o644) -> None:
    """A layer's files are hard links into the package cache, so they are replaced, never edited."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(content.encode(errors="surrogateescape") if isinstance(content, str) else content)
    path.chmod(mode)


def edit_text(path: Path, pattern: str, replacement: str) -> None:
    text = path.read_bytes().decode(errors="surrogateescape")
    if (edited := re.sub(pattern, replacement, text)) != text:
        replace_file(path, edited, path.stat().st_mode)


def remove(folder: Path, patterns: Iterable[str]) -> None:
    for pattern in patterns:
        for path in list(folder.glob(pattern)):
            if path.is_dir() and not path.is_symlink():
                remove_tree(path)
            else:
                path.unlink()


def python_libraries(folder: Path, pattern: str) -> list[Path]:
    """What matches in the standard library, leaving out conda's second name for it, `python3.1`."""
    libraries = [path for path in folder.glob("lib/python3.*") if not path.is_symlink()]
    return sorted(path for library in libraries for path in library.glob(pattern))


def walk(folder: Path | str, inside: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Everything below `folder` with its relative name, in a fixed order, parents first."""
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        yield inside + entry.name, entry
        if entry.is_dir(follow_symlinks=False):
            yield from walk(entry.path, f"{inside}{entry.name}/")


def settle(folder: Path) -> None:
    """This reaches the package cache through hard links. That is harmless: all layers set the same values."""
    for name, entry in walk(folder):
        status = entry.stat(follow_symlinks=False)
        mode = 0o755 if entry.is_dir(follow_symlinks=False) or status.st_mode & 0o100 else 0o644
        if not entry.is_symlink() and status.st_mode & 0o7777 != mode:
            Path(entry.path).chmod(mode)
        time = _FAR_FUTURE if name.startswith(_BAZEL_INSTALL) else EPOCH
        if status.st_mtime != time:
            os.utime(entry.path, (time, time), follow_symlinks=False)
    folder.chmod(0o755)
    os.utime(folder, (EPOCH, EPOCH))


def compile_bytecode(folder: Path, prefix: str) -> None:
    """Layers are read-only, so without this every start of Python would compile its imports again."""
    for cached in python_libraries(folder, "**/__pycache__/*.pyc"):
        _redate(cached)
    for source in python_libraries(folder, "**/*.py"):
        os.utime(source, (EPOCH, EPOCH), follow_symlinks=False)
    for library in python_libraries(folder, "os.py"):
        python = folder / "bin" / library.parent.name
        options = ["-q", "-j", "0", "-x", "/(idlelib|lib2to3|test|turtledemo)/"]
        renaming = ["-d", f"{prefix}/lib/{library.parent.name}"]
        # A host that cannot run this Python makes an image that starts slower and builds the same wheels.
        with ignoring(OSError):
            subprocess.run(
                [python, "-S", "-B", "-m", "compileall", *options, *renaming, library.parent],
                env={"PYTHONHASHSEED": "0"},
                cwd=folder,
                capture_output=True,
                check=False,
            )


def _redate(cached: Path) -> None:
    """Keep the package's own bytecode, which saves compiling it, unless its source has changed since."""
    source = cached.parent.parent / f"{cached.name.partition('.')[0]}.py"
    data = cached.read_bytes()
    cached.unlink()
    flags, _, size = struct.unpack("<III", data[4:16])
    if flags == 0 and source.exists() and source.stat().st_size == size:
        cached.write_bytes(data[:8] + struct.pack("<I", EPOCH) + data[12:])
