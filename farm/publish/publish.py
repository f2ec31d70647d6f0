"""Publish a run as an index for each accelerator or variant: every check, the files, and the pages last."""

import json
import re
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_version, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from farm import progress
from farm.config.matrix.selectors import select
from farm.config.settings import Settings
from farm.errors import CheckFailed, InputError
from farm.files import sha256_of_chunks, sha256_of_data, sha256_of_file
from farm.model.records import NO_GPU, CellRecord, RunRecord, StoredFile
from farm.publish import variants
from farm.publish.index import Hashes, Index, Listed, ProjectPage, RootPage
from farm.runner.steps.version import with_version
from farm.runner.wheels.check import dist_info
from farm.store import Store
from farm.store.base import content_of
from farm.store.runs import JSON, TEXT, Damaged, Runs, cell_key, damage, require_finished
from farm.wheels.check import metadata
from farm.wheels.provenance import BILL, ENVELOPE, STATEMENT, resource, sealed, wheel_component
from farm.wheels.signing import Signer, load_signer

METADATA = ".metadata"
_THREADS = 8
_TYPES = {".json": JSON, ".jsonl": JSON, ".metadata": TEXT}


@dataclass(frozen=True)
class Upload:
    """A wheel and the files that go with it, checked and laid out here before anything is published."""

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


def _fetch_upload(runs: Runs, run: str, cell: CellRecord, wheel: StoredFile, folder: Path) -> Path:
    for file in (wheel, *(file for file in cell.attestations if file.name.startswith(wheel.name))):
        runs.download(cell_key(run, cell.id, file.name), file.sha256, folder / file.name)
    return folder / wheel.name


def _write_metadata(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        Path(f"{wheel}{METADATA}").write_bytes(archive.read(f"{dist_info(archive)}/METADATA"))


def _with_local_version(wheel: Path, label: str, epoch: int, signer: Signer | None) -> Path:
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


@dataclass(frozen=True)
class Terms:
    only: Sequence[str] = ()
    allow_partial: bool = False
    allow_untested: bool = False
    local_version: bool = False
    keep: int | None = None
    index_by: Sequence[str] = ()
    """Further axes and `include` values, each value of which gets an index of its own."""


@dataclass(frozen=True)
class Published:
    indexes: dict[str, str]
    """Where each is, by its name: the accelerator, and any values of `index_by`."""
    files: list[dict[str, object]]
    left_out: dict[str, str]
    """Cells, and why."""
    removed: list[str]
    warnings: list[str] = field(default_factory=list)
    """Those of the published cells, each after its cell's id, then those about the indexes."""


def publish(record: RunRecord, index: Index, terms: Terms, settings: Settings, runs: Runs) -> Published:
    require_finished(record)
    variants.check_keys(terms.index_by, record.cells)
    cells, left_out = _releasable(record, runs, terms)
    warnings = [f"{cell.id}: {text}" for cell in cells for text in cell.warnings]
    for text in warnings:
        progress.warn(text)
    with tempfile.TemporaryDirectory(prefix="farm-publish-") as folder:
        groups = _grouped(_uploads(record, cells, terms, settings, runs, Path(folder)), terms)
        pages = {place: index.read("{}/simple/{}".format(*place), ProjectPage)[0] for place in groups}
        for name in dict.fromkeys(name for name, _ in groups):
            index.read(f"{name}/simple", RootPage)
        new = [
            u for place, uploads in groups.items() for u in _to_send(index, pages[place], uploads, terms.keep)
        ]
        with ThreadPoolExecutor(_THREADS) as workers:
            list(workers.map(partial(_send, index.store), new))
    elsewhere = set(runs.plan(record.run).whole_matrix) - {cell.id for cell in cells}
    files, removed = list[dict[str, object]](), []
    for (name, project), uploads in groups.items():
        add = partial(_with_uploads, uploads=uploads, keep=terms.keep)
        page = index.change(f"{name}/simple/{project}", ProjectPage, add)
        index.change(f"{name}/simple", RootPage, partial(RootPage.with_project, name=project))
        ours = {upload.wheel.name: upload for upload in uploads}
        files += [
            {
                "name": file.filename,
                "sha256": file.hashes.sha256,
                "accelerator": ours[file.filename].accelerator,
                "index": name,
                "location": index.store.location(_key(name, file)),
                "new": ours[file.filename] in new,
            }
            for file in page.files
            if file.filename in ours
        ]
        # The page as it now is also has what other publishes brought.
        if mixed := _mixed(index.store, page, uploads, elsewhere, terms):
            progress.warn(mixed)
            warnings.append(mixed)
        if terms.keep:
            removed += _remove_older(index.store, f"{name}/files/{project}", page)
    indexes = {name: f"{index.store.location(f'{name}/simple')}/" for name, _ in groups}
    return Published(indexes, files, left_out, removed, warnings)


def _releasable(record: RunRecord, runs: Runs, terms: Terms) -> tuple[list[CellRecord], dict[str, str]]:
    ran = {cell.id: cell for cell in record.cells}
    matrix = [ran.get(id) or CellRecord(id=id) for id in runs.plan(record.run).whole_matrix]
    cells, lacking, untested = [], {}, {}
    for cell in select(matrix, terms.only):
        if cell.id not in ran:
            lacking[cell.id] = "missing from the run"
        elif cell.status != "passed":
            lacking[cell.id] = cell.status
        elif cell.must_reproduce and cell.verdict != "identical":
            lacking[cell.id] = f"not yet shown to be reproducible (run `farm verify {record.run}`)"
        elif cell.tests != "passed" and not terms.allow_untested:
            why = "its GPU tests did not run" if cell.tests == NO_GPU else "it has no tests"
            untested[cell.id] = f"untested: {why}"
        else:
            cells.append(cell)
    refused = untested if terms.allow_partial else lacking | untested
    if refused or not cells:
        advice = (
            ["Finish the matrix, or leave those cells out with --allow-partial."]
            if refused.keys() - untested
            else []
        )
        advice += ["Test them, or publish them as they are with --allow-untested."] if untested else []
        advice = advice or ["No cell has passed, so there is nothing to publish. Mend them first."]
        listing = "".join(f"\n  {id}: {why}" for id, why in (refused or lacking).items())
        raise CheckFailed(f"The run {record.run} is not fit to be published:{listing}\n{' '.join(advice)}")
    for id, why in lacking.items():
        progress.warn(f"{id} is left out: {why}")
    if record.source.get("dirty"):
        progress.warn(f"The source of {record.run} had uncommitted changes, and they are in these wheels")
    for cell in cells:
        if cell.verdict == "different":
            progress.warn(f"{cell.id} is published, though a rebuild gave other bytes")
    return cells, lacking


def _uploads(
    record: RunRecord, cells: list[CellRecord], terms: Terms, settings: Settings, runs: Runs, folder: Path
) -> Iterator[Upload]:
    signer = load_signer(settings) if terms.local_version else None
    epoch = runs.plan(record.run).source.epoch
    for cell in cells:
        if faults := damage(runs, record.run, cell, cell.outputs):
            raise Damaged(faults[0], "Submit again to build it anew.")
        for stored in cell.wheels:
            wheel = _fetch_upload(runs, record.run, cell, stored, folder / cell.id)
            if terms.local_version:
                # Between the Python and the platform, an id has the accelerator and any further axes.
                axes = cell.id.partition("-")[2].removesuffix(cell.values["platform"])
                wheel = _with_local_version(
                    wheel, ".".join(re.findall("[a-z0-9]+", axes.lower())), epoch, signer
                )
            _write_metadata(wheel)
            name = variants.index_name(cell, terms.index_by)
            yield Upload(
                cell.id, cell.values["accelerator"], wheel, name, variants.further_values(cell.values)
            )


def _grouped(uploads: Iterator[Upload], terms: Terms) -> dict[tuple[str, str], list[Upload]]:
    """By index and project. A wheel that cells share is there once."""
    groups: dict[tuple[str, str], dict[str, Upload]] = {}
    for upload in uploads:
        first = groups.setdefault((upload.index, upload.project), {}).setdefault(upload.wheel.name, upload)
        if first.listed.hashes != upload.listed.hashes:
            flags = variants.as_flags(variants.separating([(first.variant, upload.variant)], terms.index_by))
            or_else = f", or give each variant an index of its own with {flags}" if flags else ""
            raise CheckFailed(
                f"{first.cell} and {upload.cell} made different wheels named {upload.wheel.name}.",
                f"Choose with --only{or_else}.",
            )
    return {place: list(named.values()) for place, named in groups.items()}


def _mixed(
    store: Store, page: ProjectPage, uploads: list[Upload], elsewhere: set[str], terms: Terms
) -> str | None:
    """A warning if variants share the page. Provenance tells the variant of what others published."""
    name, ours = uploads[0].index, {u.wheel.name: variants.Maker(u.cell, u.variant) for u in uploads}
    recorded = cache(lambda key: variants.maker_in(content_of(store, key + STATEMENT)))
    pairs = list(variants.rivals(page.files, ours, lambda file: recorded(_key(name, file)), elsewhere))
    return variants.warning(name, pairs, [u.variant for u in uploads], terms.index_by) if pairs else None


def _to_send(index: Index, page: ProjectPage, uploads: list[Upload], keep: int | None) -> Iterator[Upload]:
    """Raises if a published file is not what this run has under its name."""
    kept = {file.filename for file in _with_uploads(page, uploads, keep).files}
    published = {file.filename: file for file in page.files}
    for upload in uploads:
        if upload.wheel.name not in kept:
            raise CheckFailed(
                f"{upload.wheel.name} is older than the {keep} versions that the index keeps.",
                "Raise --keep, or leave it out.",
            )
        if not (file := published.get(upload.wheel.name)):
            yield upload
        elif (found := _sha256(index.store, key := _key(upload.index, file))) != file.hashes.sha256:
            if found or file.url != upload.listed.url:
                fault = "has changed" if found else "is missing"
                advice = "Delete it, and repeat the publish that put it there."
                raise Damaged(f"The published {index.store.location(key)} {fault}.", advice)
            yield upload


def _with_uploads(page: ProjectPage, uploads: list[Upload], keep: int | None) -> ProjectPage:
    files = {file.filename: file for file in page.files}
    for upload in uploads:
        listed = upload.listed
        if (there := files.setdefault(listed.filename, listed)).hashes.sha256 != listed.hashes.sha256:
            keys = " or ".join(upload.variant)
            or_else = f" If that file is another variant's, add --index-by {keys}." if keys else ""
            raise CheckFailed(
                f"{listed.filename} of {upload.cell} is published already, with other bytes "
                f"(sha256 {there.hashes.sha256[:12]}, not {listed.hashes.sha256[:12]}).",
                f"A published file is never replaced. Give the release a new version.{or_else}",
            )
    kept = sorted({file.release for file in files.values()}, reverse=True)[:keep]
    return page.with_files(uploads[0].project, [file for file in files.values() if file.release in kept])


def _send(store: Store, upload: Upload) -> None:
    progress.note(f"{upload.index}: sending {upload.wheel.name}")
    for path, sha256 in upload.digests.items():
        key = f"{upload.index}/{upload.folder}/{path.name}"
        is_written = not store.stat(key) and store.put_if(key, path, None, _TYPES.get(path.suffix))
        if not is_written and _sha256(store, key) != sha256:
            raise Damaged(f"{store.location(key)} has changed.", "Delete it, and publish again.")


def _remove_older(store: Store, folder: str, page: ProjectPage) -> list[str]:
    """Goes by what is there, so it also finishes the work of a publish that was interrupted."""
    oldest, keys = min(file.release for file in page.files), []
    for version in store.folders(folder):
        with suppress(InvalidVersion):
            if Version(version) < oldest:
                keys += [entry.key for entry in store.entries(f"{folder}/{version}")]
    store.delete(keys)
    return [store.location(key) for key in keys if key.endswith(".whl")]


def _key(index: str, file: Listed) -> str:
    return f"{index}/{unquote(file.url.removeprefix('../../'))}"


def _sha256(store: Store, key: str) -> str | None:
    return None if (chunks := store.open(key)) is None else sha256_of_chunks(chunks)
