"""Change a layer's files. They are hard links into the package cache, so they are replaced, never edited."""

import re
from collections.abc import Iterable
from pathlib import Path

from farm.files import remove_tree


def replace_file(path: Path, content: str | bytes | bytearray, mode: int = 0o644) -> None:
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
