"""Write a tree as a tar file whose bytes depend on nothing else."""

import hashlib
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from farm.files import read_up_to, replacing
from farm.inputs.source.git.command import encode
from farm.inputs.source.git.dotgit import write_dotgit
from farm.inputs.source.trees import FILE, FOLDER, LINK, Entry, Tree, parents

_KINDS = {FOLDER: (tarfile.DIRTYPE, 0o755), LINK: (tarfile.SYMTYPE, 0o755)}


def write_tarball(tree: Tree, epoch: int, target: Path) -> str:
    """Returns the sha256 of what was written."""
    digest = hashlib.sha256()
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

        for piece in _pieces({**tree.entries, **generated}, chunks, epoch):
            digest.update(piece)
            out.write(piece)
    return digest.hexdigest()


def _pieces(
    entries: Mapping[str, Entry], chunks: Callable[[str], Iterator[bytes]], epoch: int
) -> Iterator[bytes]:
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
        yield member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
        if member.isfile():
            yield from chunks(path)
            yield bytes(-entry.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
