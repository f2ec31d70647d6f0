"""A CycloneDX bill of the toolchain that built a wheel: the image's packages and the build requirements."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from packaging.utils import parse_wheel_filename

from farm.images.layout import Package
from farm.plan.job import Job
from farm.spec.locked_image import LockedImage
from farm.store.records import StoredFile

Json = dict[str, Any]


def bill_of_materials(wheel: StoredFile, job: Job, image: LockedImage) -> Json:
    """It has no date and no serial number, so the same build gives the same bill."""
    requirements = [wheel_component(*pin.split()) for pin in job.requirements]
    # The tools made the wheel, but are not part of it.
    tools = [component | {"scope": "excluded"} for component in (*_of_image(image), *requirements)]
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "lifecycles": [{"phase": "build"}],
            "tools": {"components": [{"type": "application", "name": "wheelfarm"}]},
            "component": wheel_component(wheel.name, wheel.sha256),
        },
        "components": tools,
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
    hashes = [{"alg": "SHA-256", "content": sha256}]
    return {"type": "library", "name": name, "version": version, "purl": purl, "hashes": hashes}
