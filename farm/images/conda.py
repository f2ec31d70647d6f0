"""The only door to rattler: solve for packages, and install locked ones."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import rattler
from rattler import exceptions
from rattler.install import InstallerReporter

from farm.downloads import without_credentials
from farm.errors import InfrastructureError, InputError
from farm.home import farm_images
from farm.images.layout import CHANNEL, Package
from farm.progress import Progress

_INSTALL_TRIES = 3
_CHECK_NETWORK = "Check the network, the proxy, SSL_CERT_FILE and the mirror, then run the command again."


def solve(
    specs: Sequence[str], subdir: str, glibc: str, preferred: Sequence[Package], mirror: str | None
) -> list[Package]:
    """The packages that satisfy `specs`, keeping as many of `preferred` as will fit."""
    try:
        records = asyncio.run(_solve(specs, subdir, glibc, preferred, mirror))
    except (exceptions.SolverError, exceptions.InvalidMatchSpecError) as error:
        reason = "\n".join(str(error).strip().splitlines()[:15])
        raise InputError(
            f"{CHANNEL} has no fitting packages for {subdir}. {reason}\n",
            "Change the names or versions in the image's definition.",
        ) from error
    except (exceptions.GatewayError, exceptions.FetchRepoDataError) as error:
        raise InfrastructureError(
            f"Could not read the list of {CHANNEL}'s packages: {_reason(error, mirror)}.", _CHECK_NETWORK
        ) from error
    return sorted(map(_package, records), key=lambda package: package.file)


async def _solve(
    specs: Sequence[str], subdir: str, glibc: str, preferred: Sequence[Package], mirror: str | None
) -> list[rattler.RepoDataRecord]:
    gateway = rattler.Gateway(cache_dir=farm_images() / "repodata", client=rattler.Client.default_client())
    channels = [rattler.Channel(_channel_url(CHANNEL, mirror))]
    subdirs = [rattler.Subdir(subdir), rattler.Subdir("noarch")]
    known = await gateway.query(channels, subdirs, [package.name for package in preferred], recursive=False)
    files = {package.file for package in preferred}
    return await rattler.solve(
        channels,
        specs,
        gateway=gateway,
        platforms=subdirs,
        locked_packages=[record for records in known for record in records if record.file_name in files],
        virtual_packages=[
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in (("__glibc", glibc), ("__unix", "0"), ("__linux", "4.18"))
        ],
    )


def _package(record: rattler.RepoDataRecord) -> Package:
    if record.sha256 is None or record.size is None:
        raise InputError(f"{CHANNEL} gives no sha256 for {record.file_name}.", "Ask for a newer version.")
    return Package(CHANNEL, record.subdir, record.file_name, record.sha256.hex(), record.size)


def install(
    packages: Sequence[Package], folder: Path, prefix: str, progress: Progress, mirror: str | None
) -> None:
    """Fill `folder` with files that will work at `prefix`. Most are hard links into the package cache."""
    subdir = next((package.subdir for package in packages if package.subdir != "noarch"), "noarch")
    records = [_record(package, mirror) for package in packages]
    with progress.transfer(f"Packages for {prefix}", sum(package.size for package in packages)) as advance:
        # The base class's other methods are empty on purpose.
        reporter = _Reporter(packages, advance)  # type: ignore[abstract]
        for attempt in range(1, _INSTALL_TRIES + 1):
            try:
                asyncio.run(
                    rattler.install(
                        records,
                        folder,
                        cache_dir=farm_images() / "packages",
                        platform=rattler.Subdir(subdir),
                        client=rattler.Client.default_client(),
                        execute_link_scripts=False,
                        show_progress=False,
                        reporter=reporter,
                        alternative_target_prefix=prefix,
                    )
                )
                return
            except (exceptions.InstallerError, exceptions.IoError) as error:
                if attempt == _INSTALL_TRIES:
                    raise InfrastructureError(
                        f"Could not install the packages for {prefix}: {_reason(error, mirror)}.",
                        _CHECK_NETWORK,
                    ) from error


def _record(package: Package, mirror: str | None) -> rattler.RepoDataRecord:
    record = rattler.PackageRecord(
        package.name,
        package.version,
        rattler.BuildString(package.build),
        0,
        package.subdir,
        sha256=bytes.fromhex(package.sha256),
        size=package.size,
    )
    channel = _channel_url(package.channel, mirror)
    return rattler.RepoDataRecord(record, package.file, f"{channel}{package.subdir}/{package.file}", channel)


def _channel_url(channel: str, mirror: str | None) -> str:
    return f"{mirror.rstrip('/')}/{channel}/" if mirror else rattler.Channel(channel).base_url


def _reason(error: Exception, mirror: str | None) -> str:
    text = " ".join(str(error).split())
    return text.replace(mirror.rstrip("/"), without_credentials(mirror).rstrip("/")) if mirror else text


class _Reporter(InstallerReporter):
    """Counts each package's bytes once, whether they were downloaded, cached or tried twice."""

    def __init__(self, packages: Sequence[Package], advance: Callable[[int], None]) -> None:
        self._indexes = {package.name: index for index, package in enumerate(packages)}
        self._sizes = [package.size for package in packages]
        self._counted = [0] * len(packages)
        self._advance = advance
        self._lock = threading.Lock()

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return self._indexes[package_name]

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        with self._lock:
            further = min(progress, self._sizes[download_idx]) - self._counted[download_idx]
            if further > 0:
                self._counted[download_idx] += further
                self._advance(further)

    def on_populate_cache_complete(self, cache_entry: int) -> None:
        self.on_download_progress(cache_entry, self._sizes[cache_entry], None)
