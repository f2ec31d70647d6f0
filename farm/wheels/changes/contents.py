"""What a wheel holds, under names that stay the same from one build to the next."""

import lzma
import re
import struct
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from farm.errors import InputError
from farm.runner.places import Failure
from farm.runner.wheels.check import header_values, read_metadata
from farm.wheels.binaries import ELF, binaries, mapped, newest_glibc
from farm.wheels.changes.names import AnyPython
from farm.wheels.check import allows

_EXTENSION = re.compile(r"(\w+)(\.(?:abi3|cpython-|cp\d|pypy|graalpy)[\w-]*)?\.(so|pyd)")
_LIBRARY = re.compile(r".+\.(so(\.\w+)*|dll|dylib)", re.IGNORECASE)
# As cffi and others put them into the names of the modules that they generate.
_HASH = re.compile(r"(?<![a-z0-9])(?=[a-fx]*\d)[0-9a-fx]{8,}(?![a-z0-9])")
_HASH_OR_VERSION = re.compile(r"[0-9a-f]{6,}|[rv]?\d[\d_]*")
_UNSOUND = zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, EOFError, RuntimeError, ValueError
_MOST_GROWTH, _ALWAYS_ALLOWED = 100, 1 << 30


@dataclass(frozen=True)
class Contents:
    extensions: dict[str, str]
    """The file of each compiled module, and the name that imports it."""
    sources: frozenset[str]
    """Python modules."""
    libraries: dict[str, str]
    """For each library, the name that is compared and the one that is shown."""
    requires: tuple[str, ...]
    requires_python: str
    glibc: tuple[int, int] | None
    """The newest that a binary asks for."""
    size: int
    unpacked: int

    @property
    def compiled(self) -> frozenset[str]:
        """mypyc names and groups its helpers anew from build to build, and nobody imports them."""
        return frozenset(
            _HASH.sub("*", name) for name in self.extensions.values() if not name.endswith("__mypyc")
        )

    def admits(self, python: AnyPython) -> bool:
        """By its Requires-Python. Installers pass over one that they cannot read."""
        try:
            SpecifierSet(self.requires_python)
        except InvalidSpecifier:
            return True
        return isinstance(python, str) or allows(self.requires_python, str(python))


def read_contents(path: Path, advice: str) -> Contents:
    """`advice` is the next step if the wheel is damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(path, archive)
    except Failure as failure:
        problem = str(failure)
    except _UNSOUND as error:
        problem = f"it is not a sound zip file ({error})"
    except OSError as error:
        problem = error.strerror or str(error)
    raise InputError(f"{path} cannot be read as a wheel: {problem}.", advice)


def _read(path: Path, archive: zipfile.ZipFile) -> Contents:
    size, unpacked = path.stat().st_size, sum(member.file_size for member in archive.infolist())
    if unpacked > max(_ALWAYS_ALLOWED, _MOST_GROWTH * size):
        raise Failure(f"its {size:,} bytes would unpack to {unpacked:,}")
    if not all(member.filename for member in archive.infolist()):
        raise Failure("it holds a file without a name")
    metadata = read_metadata(archive, "METADATA")
    extensions, sources, libraries = {}, set(), {}
    for member in archive.namelist():
        *folders, file = re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", member).split("/")
        is_importable = all(re.fullmatch(r"\w+", folder) for folder in folders)
        if is_importable and (name := _extension(archive, member, file)):
            extensions[member] = _dotted(folders, name)
        elif is_importable and re.fullmatch(r"\w+\.pyc?", file):
            sources.add(_dotted(folders, file.partition(".")[0]))
        elif _LIBRARY.fullmatch(file):
            shown = _library(file)
            libraries[re.sub(r"(_v)?[\d_]+$", "", shown.lower())] = shown
    needs = (newest_glibc(content) for _, content in binaries(path) if content[:4] == ELF)
    return Contents(
        extensions,
        frozenset(sources),
        libraries,
        tuple(header_values(metadata, "Requires-Dist")),
        ",".join(header_values(metadata, "Requires-Python")),
        max(filter(None, needs), default=None),
        size,
        unpacked,
    )


def _extension(archive: zipfile.ZipFile, member: str, file: str) -> str | None:
    if not (match := _EXTENSION.fullmatch(file)):
        return None
    name, abi, ending = match.groups()
    if name.startswith("lib") and not abi and ending == "so":
        # Only its entry point tells such a module from a library.
        with mapped(archive.open(member)) as content:
            return name if content.find(f"PyInit_{name}\0".encode(), 0) >= 0 else None
    return name


def _dotted(folders: list[str], name: str) -> str:
    return ".".join(folders if name == "__init__" and folders else [*folders, name])


def _library(file: str) -> str:
    """Without its version, and the hash that auditwheel or delvewheel added."""
    first, *rest = file.lstrip(".").partition(".")[0].split("-")
    return "-".join([first, *(part for part in rest if not _HASH_OR_VERSION.fullmatch(part))])
