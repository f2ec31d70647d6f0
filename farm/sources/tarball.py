"""Write a tree as a tar file whose bytes depend on nothing else."""

import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from farm.files import read_up_to, replacing
from farm.sources.dotgit import write_dotgit
from farm.sources.git import encode
from farm.sources.trees import FILE, FOLDER, LINK, Entry, Tree, parents

_KINDS = {FOLDER: (tarfile.DIRTYPE, 0o755), LINK: (tarfile.SYMTYPE, 0o755)}


def write_tarball(tree: Tree, epoch: int, target: Path) -> None:
    with replacing(target) as out, tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        generated = {}
        if tree.history:
            write_dotgit(tree, tree.history, Path(scratch, ".git"))
            for path in Path(scratch).rglob("*"):
                entry = Entry(FOLDER, 0, "") if path.is_dir() else Entry(FILE, path.stat().st_size, "")
                generated[path.relative_to(scratch).as_posix()] = entry

        def chunks(name: str) -> Iterator[bytes]:
            if name in generated:
                with Path(scratch, name).open("rb") as stream:
                    yield from read_up_to(stream, generated[name].size)
            else:
                yield from tree.chunks(name)

        _write(out, {**tree.entries, **generated}, chunks, epoch)


def _write(
    out: BinaryIO, entries: Mapping[str, Entry], chunks: Callable[[str], Iterator[bytes]], epoch: int
) -> None:
    folders = {folder for path in entries for folder in parents(path)}
    for path in sorted(folders.union(entries), key=encode):
        entry = entries.get(path, Entry(FOLDER, 0, ""))
        member = tarfile.TarInfo(path)
        member.mtime = epoch
        member.type, member.mode = _KINDS.get(entry.mode, (tarfile.REGTYPE, entry.mode & 0o777))
        if member.issym():
            member.linkname = entry.content
        elif member.isfile():
            member.size = entry.size
        out.write(member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape"))
        if member.isfile():
            out.writelines(chunks(path))
            out.write(bytes(-entry.size % tarfile.BLOCKSIZE))
    out.write(bytes(2 * tarfile.BLOCKSIZE))
