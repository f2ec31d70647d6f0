"""A Linux wheel's binaries on disk, and the libraries that they need."""

import mmap
import os
import re
import tempfile
import zipfile
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Dict, Iterator, List, Optional, Sequence, Tuple

from . import elf
from .manylinux import SYSTEM_LIBRARIES

# The driver's libraries belong to the user's machine, and must never be copied.
DRIVER = ["libcuda.so*", "libnvidia-ml.so*"]
_USUAL_FOLDERS = ["/usr/local/lib64", "/usr/local/lib", "/usr/lib64", "/lib64", "/usr/lib"]


def read_elf(path: str) -> Optional[elf.Elf]:
    with suppress(OSError, *elf.DAMAGE), open(path, "rb") as stream:
        if stream.read(len(elf.MAGIC)) == elf.MAGIC:
            binary = elf.Elf(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
            binary.needed()
            return binary
    return None


def users_have(library: str, declared: Sequence[str]) -> bool:
    return bool(SYSTEM_LIBRARIES.fullmatch(library)) or any(
        fnmatchcase(library, p) for p in (*DRIVER, *declared)
    )


def _run_path(path: str, binary: elf.Elf) -> List[str]:
    return [re.sub(r"\$\{?ORIGIN\}?", os.path.dirname(path), folder) for folder in binary.run_path()]


class Unpacked:
    def __init__(self, wheel: str, scratch: str) -> None:
        self.folder = tempfile.mkdtemp(dir=scratch)
        self.paths: Dict[str, str] = {}
        """Of each member, as an installer would place those that can be imported."""
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                name = member.filename
                member.filename = re.sub(r"^[^/]+\.data/(?:plat|pure)lib/(?=.)", "", name)
                # The audit reports members that get in each other's way.
                with suppress(FileExistsError, NotADirectoryError, IsADirectoryError):
                    self.paths[name] = archive.extract(member, self.folder)
        found = {name: read_elf(path) for name, path in self.paths.items()}
        self.binaries = {name: binary for name, binary in found.items() if binary}

    def out_of_reach(self) -> Iterator[Tuple[str, str]]:
        """Each outermost binary that needs a library of the wheel, and has no run path to any such file."""
        own = set(map(os.path.basename, self.binaries))
        needed = {library for binary in self.binaries.values() for library in binary.needed()}
        for name, binary in sorted(self.binaries.items()):
            folders = _run_path(self.paths[name], binary)
            for library in sorted(own & set(binary.needed())) if os.path.basename(name) not in needed else ():
                if not any(os.path.exists(os.path.join(folder, library)) for folder in folders):
                    yield name, library

    def outside_libraries(self, folders: Sequence[str], declared: Sequence[str]) -> Dict[str, str]:
        """The file of each library that repair has to copy, as far as it can be found."""
        own = {os.path.basename(name) for name in self.binaries}
        folders = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *folders, *_USUAL_FOLDERS]
        found: Dict[str, str] = {}
        waiting = [(self.paths[name], binary) for name, binary in self.binaries.items()]
        while waiting:
            path, binary = waiting.pop()
            near = _run_path(path, binary)
            for name in set(binary.needed()) - own - set(found):
                candidates = (os.path.join(folder, name) for folder in near + folders)
                file = next(filter(os.path.isfile, candidates), None)
                library = read_elf(file) if file and not users_have(name, declared) else None
                if file and library:
                    found[name] = os.path.realpath(file)
                    waiting.append((file, library))
        return found
