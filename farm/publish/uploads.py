"""A wheel and the files that go with it, checked and laid out here before anything is published."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from packaging.utils import canonicalize_version, parse_wheel_filename

from farm.errors import InputError
from farm.files import sha256_of_data, sha256_of_file
from farm.model.records import CellRecord, StoredFile
from farm.publish.index import Hashes, Listed
from farm.runner.steps.version import with_version
from farm.runner.wheels.check import dist_info
from farm.store.runs import Runs, cell_key
from farm.wheels.check import metadata
from farm.wheels.provenance import BILL, ENVELOPE, STATEMENT, resource, sealed, wheel_component
from farm.wheels.signing import Signer

METADATA = ".metadata"


@dataclass(frozen=True)
class Upload:
    cell: str
    accelerator: str
    wheel: Path
    index: str
    """The accelerator, and any values that the index goes by."""
    variant: Mapping[str, str] = field(compare=False)

    @property
    def project(self) -> str:
        return parse_wheel_filename(self.wheel.name)[0]

    @cached_property
    def digests(self) -> dict[Path, str]:
        paths = (Path(f"{self.wheel}{suffix}") for suffix in ("", METADATA, STATEMENT, ENVELOPE, BILL))
        return {path: sha256_of_file(path) for path in paths if path.exists()}

    @cached_property
    def folder(self) -> str:
        """Named after its contents, so publishers never write different bytes to one place."""
        release = parse_wheel_filename(self.wheel.name)[1].public
        return f"files/{self.project}/{release}/{sha256_of_data(list(self.digests.values()))[:16]}"

    @cached_property
    def listed(self) -> Listed:
        return Listed(
            filename=self.wheel.name,
            url=f"../../{quote(f'{self.folder}/{self.wheel.name}')}",
            hashes=Hashes(sha256=self.digests[self.wheel]),
            size=self.wheel.stat().st_size,
            requires_python=next(iter(metadata(self.wheel, "Requires-Python")), None),
            core_metadata=Hashes(sha256=self.digests[Path(f"{self.wheel}{METADATA}")]),
        )


def fetch_upload(runs: Runs, run: str, cell: CellRecord, wheel: StoredFile, folder: Path) -> Path:
    for file in (wheel, *(file for file in cell.attestations if file.name.startswith(wheel.name))):
        runs.download(cell_key(run, cell.id, file.name), file.sha256, folder / file.name)
    return folder / wheel.name


def write_metadata(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        Path(f"{wheel}{METADATA}").write_bytes(archive.read(f"{dist_info(archive)}/METADATA"))


def with_local_version(wheel: Path, label: str, epoch: int, signer: Signer | None) -> Path:
    """The new wheel's provenance says what was done, and keeps the digest of the wheel that was built."""
    version = parse_wheel_filename(wheel.name)[1]
    parts = (version.local or "").split(".")
    if not (new := [part for part in label.split(".") if part not in parts]):
        return wheel
    local = canonicalize_version(
        f"{version}{'.' if version.local else '+'}{'.'.join(new)}", strip_trailing_zero=False
    )
    envelope = Path(f"{wheel}{ENVELOPE}")
    if envelope.exists() and not (signer and signer.public.has_signed(envelope.read_bytes())):
        raise InputError(
            f"{wheel.name} is signed, and with a local version it must be signed again.",
            "Give a --config whose [signing] has the key that the run had.",
        )
    renamed = Path(with_version(str(wheel), str(wheel.parent), local, epoch))
    sha256 = sha256_of_file(renamed)
    statement, bill = (json.loads(Path(f"{wheel}{suffix}").read_bytes()) for suffix in (STATEMENT, BILL))
    predicate = statement["predicate"]
    predicate["buildDefinition"]["externalParameters"]["localVersion"] = local
    predicate["runDetails"]["byproducts"].append(statement["subject"][0])
    statement["subject"][0] = resource(renamed.name, sha256)
    bill["metadata"]["component"] = wheel_component(renamed.name, sha256)
    for name, content in sealed(renamed.name, statement, bill, signer if envelope.exists() else None).items():
        renamed.with_name(name).write_bytes(content)
    wheel.unlink()
    return renamed
