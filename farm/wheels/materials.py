"""A CycloneDX bill of what a wheel ships and what built it: the image's packages and the requirements."""

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from packaging.utils import parse_wheel_filename

from farm.files import chunks_of, sha256_of_chunks
from farm.images.conda.layout import Package
from farm.model.image import LockedImage
from farm.model.job import Job
from farm.model.records import StoredFile
from farm.wheels.audit.facts import Bundled

Json = dict[str, Any]


class Copied(NamedTuple):
    """A library that repair put into the wheel."""

    member: str
    sha256: str
    package: str | None


def copied_into(wheel: Path, bundled: Sequence[Bundled]) -> list[Copied]:
    with zipfile.ZipFile(wheel) as archive:
        held = {
            library.member: library.package for library in bundled if library.member in archive.namelist()
        }
        return [
            Copied(member, sha256_of_chunks(chunks_of(archive.open(member))), package)
            for member, package in sorted(held.items())
        ]


def bill_of_materials(wheel: StoredFile, job: Job, image: LockedImage, copied: Sequence[Copied] = ()) -> Json:
    """It has no date and no serial number, so the same build gives the same bill."""
    requirements = [wheel_component(*pin.split()) for pin in job.requirements]
    shipped = {library.package for library in copied}
    # The other tools made the wheel, but are not part of it.
    components = [c | {"scope": "required" if c["name"] in shipped else "excluded"} for c in _of_image(image)]
    components += [component | {"scope": "excluded"} for component in requirements]
    components += [
        {"type": "library", "name": library.member, "scope": "required", "hashes": _hashes(library.sha256)}
        for library in copied
    ]
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "lifecycles": [{"phase": "build"}],
            "tools": {"components": [{"type": "application", "name": "wheelfarm"}]},
            "component": wheel_component(wheel.name, wheel.sha256),
        },
        "components": components,
    }


def wheel_component(file: str, sha256: str) -> Json:
    name, version, _, _ = parse_wheel_filename(file)
    purl = f"pkg:pypi/{name}@{quote(str(version))}?file_name={quote(file)}"
    return _component(name, str(version), purl, sha256)


def _of_image(image: LockedImage) -> Iterator[Json]:
    yield {"type": "container", "name": image.name, "version": image.oci or image.identity}
    if not image.layers:
        # Of somebody else's image, only the tools that were found in it are known.
        for name, version in sorted(image.tools.items()):
            yield {"type": "application", "name": name, "version": version}
    for pin in sorted({pin for layer in image.layers for pin in layer.packages}):
        package = Package.parse(pin)
        kind = "conda" if package.file.endswith(".conda") else "tar.bz2"
        where = f"build={quote(package.build)}&channel={quote(package.channel)}&subdir={package.subdir}"
        purl = f"pkg:conda/{package.name}@{quote(package.version)}?{where}&type={kind}"
        yield _component(package.name, package.version, purl, package.sha256)


def _component(name: str, version: str, purl: str, sha256: str) -> Json:
    return {"type": "library", "name": name, "version": version, "purl": purl, "hashes": _hashes(sha256)}


def _hashes(sha256: str) -> list[Json]:
    return [{"alg": "SHA-256", "content": sha256}]
