"""Turn requirements into exact wheels for one target, with uv as the solver."""

import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from farm.errors import FarmError, InfrastructureError, InputError
from farm.home import farm_images
from farm.inputs.package_index import PackageIndex
from farm.model.interpreter import INTERPRETERS
from farm.platforms import TARGETS
from farm.text import scrubbed, shortened

TIMEOUT = 600

# uv's other variables could add indexes or constraints that the lock would know nothing of.
_KEPT_UV_VARIABLE = re.compile(r"UV_(HTTP_\w+|INSECURE_HOST|KEYRING_PROVIDER|OFFLINE|EXCLUDE_NEWER)")


class _Installer:
    """A cell's Python in its image, and which wheels it can install."""

    def __init__(self, python: str, platform: str, glibc: str | None) -> None:
        try:
            self.python, self._target = INTERPRETERS[python], TARGETS[platform]
            accepted = self.python.accepted_tags(self._target.installable_tags(glibc))
        except (KeyError, ValueError):
            raise InputError(
                f"Requirements cannot be resolved for Python {python} on {platform} with glibc {glibc}.",
                f"Use CPython 3 on one of: {', '.join(TARGETS)}.",
            ) from None
        self.uv_platform = self._target.uv_platform(glibc)
        self._ranks = {tag: rank for rank, tag in enumerate(dict.fromkeys(accepted))}

    def __str__(self) -> str:
        return f"Python {self.python} on {self._target.name}"

    def rank(self, file: str) -> int | None:
        """Lower is better. None if the file is not a wheel that it can install."""
        try:
            offered = parse_wheel_filename(file)[3]
        except InvalidWheelFilename:
            return None
        return min((self._ranks[tag] for tag in offered if tag in self._ranks), default=None)


def resolve(
    requires: Sequence[str], *, python: str, platform: str, glibc: str | None, index: PackageIndex
) -> list[str]:
    """`FILE.whl SHA256` for each package that the requirements need. Any thread may call this."""
    lines = [_checked(line) for line in requires]
    if not lines:
        return []
    target = _Installer(python, platform, glibc)
    while True:
        packages = _solve(lines, target, index)
        pins = {package["name"]: _pin(package, target, index) for package in packages}
        if all(pins.values()):
            return sorted(filter(None, pins.values()))
        narrower = [_usable_versions(name, target, index) for name, pin in pins.items() if not pin]
        if set(narrower) <= set(lines):
            raise InfrastructureError(
                f"The package index gives conflicting answers about {', '.join(narrower)}.",
                "Run the command again.",
            )
        lines += narrower


def _checked(line: str) -> str:
    shown = shortened(scrubbed(line), 300)
    advice = 'Name a package on the index, such as "cython>=3".'
    try:
        requirement = Requirement(line.strip())
    except (InvalidRequirement, RecursionError):
        if not re.search(r"[/\\]|^\.", line):
            raise InputError(f"{shown!r} is not a requirement.", advice) from None
    else:
        # uv would take such a name for a file.
        if not requirement.url and not requirement.name.endswith((".whl", ".zip", ".tar.gz")):
            return str(requirement)
    raise InputError(f"The requirement {shown!r} is a URL or a path, which cannot be locked.", advice)


def _solve(lines: list[str], target: _Installer, index: PackageIndex) -> list[dict[str, Any]]:
    from uv import find_uv_bin

    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("UV_") or _KEPT_UV_VARIABLE.fullmatch(name)
    }
    if index.url:
        # Not an argument, which other users of the machine could read.
        environment["UV_DEFAULT_INDEX"] = index.url
    try:
        argv = [
            *(find_uv_bin(), "pip", "compile", "-", "--quiet", "--no-header", "--color=never"),
            *("--format=pylock.toml", "--only-binary=:all:", "--no-config", "--no-sources", "--system-certs"),
            *(f"--python={sys.executable}", "--no-python-downloads", f"--cache-dir={farm_images() / 'uv'}"),
            *(f"--python-version={target.python.version}", f"--python-platform={target.uv_platform}"),
        ]
        done = subprocess.run(
            argv,
            input="\n".join(lines),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=environment | {"UV_NO_WRAP": "1"},
            timeout=TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InfrastructureError(
            f"uv gave no answer for {target} ({type(error).__name__}).",
            "Check the network and that the package uv is installed, then run the command again.",
        ) from error
    if done.returncode:
        raise _explain(done.stderr, target)
    return list(tomllib.loads(done.stdout).get("packages", []))


def _explain(stderr: str, target: _Installer) -> FarmError:
    reason = scrubbed(" ".join(re.sub("[\u00d7\u2500-\u25ff]", " ", stderr).split())).removeprefix("error: ")
    message = f"Could not resolve the requirements for {target}: {reason.rstrip('.')}."
    if re.search(r"No solution found|Failed to parse|Couldn't parse|URL dependenc", reason):
        return InputError(message, "Change the requirements so that each has a wheel for this target.")
    return InfrastructureError(
        message, "Check the network and the package index, then run the command again."
    )


def _pin(package: dict[str, Any], target: _Installer, index: PackageIndex) -> str | None:
    name, version = package["name"], package.get("version", "0")
    listed = [
        (_file_name(wheel), wheel.get("hashes", {}).get("sha256")) for wheel in package.get("wheels", [])
    ]
    # uv lists only the wheels of its nearest target: never a free-threaded one, for example.
    return _best(listed, version, target) or _best(
        ((file.name, file.sha256) for file in index.files(name)), version, target
    )


def _usable_versions(name: str, target: _Installer, index: PackageIndex) -> str:
    """A requirement that rules out the versions whose wheels suit only uv's nearest target."""
    wheels = [file for file in index.files(name) if file.name.endswith(".whl") and file.version]
    usable = {file.version for file in wheels if file.sha256 and target.rank(file.name) is not None}
    if not usable:
        raise InputError(
            f"The package index has no wheel of {name}, with a sha256, for {target}.",
            "Leave out that requirement or that cell.",
        )
    unusable = set()
    for file in wheels:
        with suppress(InvalidVersion):
            if file.version not in usable:
                unusable.add(f"!={Version(str(file.version))}")
    return name + ",".join(sorted(unusable))


def _file_name(wheel: dict[str, Any]) -> str:
    location = unquote(urlsplit(wheel["url"]).path) if "url" in wheel else wheel["path"]
    return str(wheel.get("name") or location.rpartition("/")[2])


def _best(files: Iterable[tuple[str, str | None]], version: str, target: _Installer) -> str | None:
    fitting = []
    for file, sha256 in files:
        if sha256 and (rank := target.rank(file)) is not None:
            _, found, build, _ = parse_wheel_filename(file)
            if found == Version(version):
                fitting.append((-rank, build, f"{file} {sha256.lower()}"))
    return max(fitting)[2] if fitting else None
