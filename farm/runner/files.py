"""Files that appear whole, since other processes watch for them."""

import os


def write_text(path: str, text: str, mode: int = 0o644) -> None:
    write_bytes(path, text.encode("utf-8", "replace"), mode)


def write_bytes(path: str, content: bytes, mode: int = 0o644) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path + ".partial", "wb") as stream:
        stream.write(content)
    os.chmod(path + ".partial", mode)
    os.replace(path + ".partial", path)
