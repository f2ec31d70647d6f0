"""Whether installers and indexes can make sense of a wheel's metadata."""

import configparser
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from packaging.metadata import Metadata
from packaging.utils import canonicalize_name, canonicalize_version, parse_wheel_filename

from farm.model.records import Flaw
from farm.runner.wheels.check import dist_info, header_values, read_metadata
from farm.wheels.check import allows

# Installers read these. The other fields matter only to an index.
_READ_BY_INSTALLERS = {"name", "version", "requires-python", "requires-dist"}
_ENTRY_POINT = re.compile(r"[\w.]+\s*:\s*[\w.]+\s*(\[.*\])?")


def metadata_flaws(wheel: Path, python: str) -> Iterator[Flaw]:
    with zipfile.ZipFile(wheel) as archive:
        for text, fails in (*_of_folder(archive, wheel.name), *_of_fields(archive, wheel.name, python)):
            yield Flaw(check="metadata", text=text, fails=fails)


def scripts_of(archive: zipfile.ZipFile) -> list[tuple[str, str]]:
    """The name and target of each. Raises `configparser.Error`."""
    parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    if f"{dist_info(archive)}/entry_points.txt" in archive.namelist():
        parser.read_string(read_metadata(archive, "entry_points.txt"))
    return [
        item
        for group in ("console_scripts", "gui_scripts")
        if group in parser
        for item in parser[group].items()
    ]


def _of_folder(archive: zipfile.ZipFile, file_name: str) -> Iterator[tuple[str, bool]]:
    project, version, _, _ = parse_wheel_filename(file_name)
    folder = dist_info(archive)
    named, _, numbered = folder.removesuffix(".dist-info").rpartition("-")
    if canonicalize_name(named) != project:
        yield f"{folder} is not named after the project {project}, so installers refuse the wheel", True
    elif canonicalize_version(numbered) != canonicalize_version(version):
        yield f"{folder} does not have the wheel's version, {version}", False
    formats = header_values(read_metadata(archive, "WHEEL"), "Wheel-Version")
    if not re.fullmatch(r"1(\.\d+)*", formats[0] if formats else ""):
        yield "WHEEL has no Wheel-Version that installers know; write 1.0", True
    try:
        for name, target in scripts_of(archive):
            if not _ENTRY_POINT.fullmatch(target):
                yield f"the script {name} leads to {target!r}, which is not MODULE:FUNCTION", True
            elif _lacks(archive, module := target.partition(":")[0].strip()):
                yield f"the script {name} needs the module {module}, which the wheel lacks", False
    except configparser.Error as error:
        yield f"entry_points.txt cannot be read: {error.message.splitlines()[0]}", True


def _lacks(archive: zipfile.ZipFile, module: str) -> bool:
    """A module of another package may be a requirement's, or be put on the path by a .pth file."""
    paths = [re.sub(r"^[^/]+\.data/\w+lib/", "", name) for name in archive.namelist()]

    def holds(dotted: str) -> bool:
        return any(
            path.startswith((f"{dotted.replace('.', '/')}/", f"{dotted.replace('.', '/')}."))
            for path in paths
        )

    requires = header_values(read_metadata(archive, "METADATA"), "Requires-Dist")
    is_alone = not requires and not any(path.endswith(".pth") for path in paths)
    return not holds(module) and (is_alone or f"{module.partition('.')[0]}/__init__.py" in paths)


def _of_fields(archive: zipfile.ZipFile, file_name: str, python: str) -> Iterator[tuple[str, bool]]:
    content = archive.read(f"{dist_info(archive)}/METADATA")
    try:
        content.decode()
        Metadata.from_email(content)
    except UnicodeDecodeError:
        yield "METADATA is not UTF-8 text", True
    except ExceptionGroup as group:
        for fault in group.exceptions:
            field = getattr(fault, "field", "")
            # Widely used backends write fields of a later version than they name, and that harms nobody.
            if "introduced in metadata version" not in str(fault):
                yield f"METADATA is wrong in {field.title()}: {fault}"[:300], field in _READ_BY_INSTALLERS
            if field == "requires-python":
                return
    for wanted in header_values(read_metadata(archive, "METADATA"), "Requires-Python"):
        if not allows(wanted, python):
            is_for_one = all(tag.abi.startswith("cp") for tag in parse_wheel_filename(file_name)[3])
            yield f"Requires-Python is {wanted}, so Python {python} does not install the wheel", is_for_one
