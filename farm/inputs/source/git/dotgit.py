"""Write the `.git` that a build gets.

Git's own packs and indexes vary with its version, its settings and the file system. These are written
here, uncompressed, so that their bytes depend on the source alone. The formats are those of git's manual
pages gitformat-pack and gitformat-index.
"""

import hashlib
import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from farm.inputs.source.git.command import History, blob_id, encode, git, list_tree, read_objects
from farm.inputs.source.trees import LINK, SUBMODULE, Tree

_TYPES = {"commit": 1, "tree": 2, "blob": 3, "tag": 4}
_LARGEST_BLOCK = 0xFFFF
_LARGE_OFFSET = 1 << 31
_EXTENDED = _SKIP_WORKTREE = 0x4000

# Modes do not survive on Windows, and finding renames needs the blobs of earlier commits.
_CONFIG = """\
[core]
\trepositoryformatversion = {version}
\tbare = false
\tfilemode = false
\tautocrlf = false
[diff]
\trenames = false
[gc]
\tauto = 0
"""


class _Staged(NamedTuple):
    mode: int
    object_id: str
    skip_worktree: bool = False


def write_dotgit(tree: Tree, history: History, folder: Path) -> None:
    algorithm = "sha1" if len(history.commit) == 40 else "sha256"
    committed = list_tree(history.repository, history.commit)
    staged = _stage(tree, history, committed)

    stored = _needed_objects(history) | {id for mode, id in committed.values() if mode != SUBMODULE}
    added = {
        entry.object_id: path
        for path, entry in staged.items()
        if entry.mode != SUBMODULE and entry.object_id not in stored
    }
    objects = chain(
        read_objects(history.repository, sorted(stored)),
        (("blob", *_blob(tree, added[id])) for id in sorted(added)),
    )
    (folder / "refs").mkdir(parents=True)
    _write_pack(folder / "objects" / "pack", sorted(stored) + sorted(added), objects, algorithm)

    config = _CONFIG.format(version=int(algorithm != "sha1"))
    if algorithm != "sha1":
        config += f"[extensions]\n\tobjectformat = {algorithm}\n"
    for name in history.ignored:
        quoted = name.replace("\\", "\\\\").replace('"', '\\"')
        config += f'[submodule "{quoted}"]\n\tignore = none\n'
    (folder / "config").write_bytes(encode(config))
    (folder / "HEAD").write_bytes(f"{history.commit}\n".encode())
    (folder / "index").write_bytes(_index(staged, algorithm))
    tags = "".join(f"{id} {name}\n" for name, id in sorted(history.tags.items()))
    (folder / "packed-refs").write_bytes(encode(tags))
    if history.shallow:
        (folder / "shallow").write_bytes("".join(f"{id}\n" for id in history.shallow).encode())


def _needed_objects(history: History) -> set[str]:
    """All commits and tags, and the trees that `git show` compares: the commit's and its parents'."""
    listing = ("rev-list", "--objects", "--no-object-names", "--stdin")
    tips = [history.commit, *history.tags.values()]
    commits = git(history.repository, *listing, "--filter=tree:0", lines=tips)
    newest = git(history.repository, "rev-list", "--parents", "--max-count=1", history.commit, "--").split()
    trees = git(history.repository, *listing, "--no-walk", "--filter=blob:none", lines=newest)
    return {*commits.split(), *trees.split()}


def _blob(tree: Tree, path: str) -> tuple[int, Iterator[bytes]]:
    entry = tree.entries[path]
    if entry.mode == LINK:
        return len(encode(entry.content)), iter([encode(entry.content)])
    return entry.size, tree.chunks(path)


def _stage(tree: Tree, history: History, committed: dict[str, tuple[int, str]]) -> dict[str, _Staged]:
    """An index by which git finds just those paths changed that differ from the commit."""
    staged = {}
    for path, (mode, object_id) in committed.items():
        if path not in history.changed:
            # Left out on purpose, or checked out through a filter or with other line ends.
            differs = path not in tree.entries or blob_id(*_blob(tree, path), like=object_id) != object_id
            staged[path] = _Staged(mode, object_id, skip_worktree=differs)
    for path, mode in history.changed.items():
        if mode == SUBMODULE:
            # A submodule has no `.git` in a build. Any id but its own makes it count as changed.
            staged[path] = _Staged(mode, history.commit)
        elif mode and path in tree.entries:
            was_a_file = path in committed and committed[path][0] != SUBMODULE
            staged[path] = _Staged(
                mode, committed[path][1] if was_a_file else blob_id(*_blob(tree, path), like=history.commit)
            )
    return staged


def _index(staged: dict[str, _Staged], algorithm: str) -> bytes:
    data = bytearray(struct.pack(">4sII", b"DIRC", 3, len(staged)))
    for path in sorted(staged, key=encode):
        mode, object_id, skip_worktree = staged[path]
        name = encode(path)
        length = min(len(name), 0xFFF)
        flags = (length | _EXTENDED, _SKIP_WORKTREE) if skip_worktree else (length,)
        # With times, inode and size all zero, git compares contents.
        record = struct.pack(">24xI12x", mode) + bytes.fromhex(object_id)
        record += struct.pack(f">{len(flags)}H", *flags) + name
        data += record + bytes(8 - len(record) % 8)
    return bytes(data + hashlib.new(algorithm, data, usedforsecurity=False).digest())


def _packed(kind: str, size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """One object. The zlib stream is framed by hand, because builds of zlib cut its blocks differently."""
    header = bytearray([_TYPES[kind] << 4 | size & 0xF])
    size >>= 4
    while size:
        header[-1] |= 0x80
        header.append(size & 0x7F)
        size >>= 7
    yield bytes(header) + b"\x78\x01"
    checksum = zlib.adler32(b"")
    for chunk in chunks:
        checksum = zlib.adler32(chunk, checksum)
        for start in range(0, len(chunk), _LARGEST_BLOCK):
            block = chunk[start : start + _LARGEST_BLOCK]
            yield struct.pack("<BHH", 0, len(block), len(block) ^ 0xFFFF) + block
    yield struct.pack("<BHH", 1, 0, 0xFFFF) + struct.pack(">I", checksum)


def _write_pack(
    folder: Path, object_ids: list[str], objects: Iterable[tuple[str, int, Iterator[bytes]]], algorithm: str
) -> None:
    folder.mkdir(parents=True)
    header = struct.pack(">4sII", b"PACK", 2, len(object_ids))
    digest = hashlib.new(algorithm, header, usedforsecurity=False)
    placed = []
    with (folder / "pack").open("wb") as pack:
        pack.write(header)
        for content, object_id in zip(objects, object_ids, strict=True):
            offset, crc = pack.tell(), 0
            for piece in _packed(*content):
                pack.write(piece)
                digest.update(piece)
                crc = zlib.crc32(piece, crc)
            placed.append((bytes.fromhex(object_id), crc, offset))
        pack.write(digest.digest())
    index = _pack_index(sorted(placed)) + digest.digest()
    index += hashlib.new(algorithm, index, usedforsecurity=False).digest()
    (folder / "pack").rename(folder / f"pack-{digest.hexdigest()}.pack")
    (folder / f"pack-{digest.hexdigest()}.idx").write_bytes(index)


def _pack_index(placed: list[tuple[bytes, int, int]]) -> bytes:
    first_bytes = [object_id[0] for object_id, _, _ in placed]
    offsets, large = [], list[int]()
    for _, _, offset in placed:
        offsets.append(offset if offset < _LARGE_OFFSET else _LARGE_OFFSET | len(large))
        if offset >= _LARGE_OFFSET:
            large.append(offset)
    return (
        struct.pack(">4sI256I", b"\xfftOc", 2, *(bisect_right(first_bytes, byte) for byte in range(256)))
        + b"".join(object_id for object_id, _, _ in placed)
        + struct.pack(f">{len(placed)}I", *(crc for _, crc, _ in placed))
        + struct.pack(f">{len(offsets)}I{len(large)}Q", *offsets, *large)
    )
