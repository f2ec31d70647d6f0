"""Whether the wheels have the project's name and version."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from farm.inputs.requirements.declared import stated
from farm.model.records import Flaw


def identity_flaws(wheels: Sequence[Path], files: Mapping[str, str], from_backend: bool) -> Iterator[Flaw]:
    built = dict(parse_wheel_filename(wheel.name)[:2] for wheel in wheels)
    name, version = (
        stated(lambda file: files.get(file, "").encode(), field) for field in ("name", "version")
    )
    own = canonicalize_name(name[0]) if name else None
    if name and own not in built:
        # A script may build another project of the source, and an sdist's may be told to take another name.
        is_sure = (from_backend and name[1] == "pyproject.toml") or "unknown" in built
        text = f"the wheel is of {', '.join(sorted(built))}, but {name[1]} names the project {name[0]}"
        yield Flaw(check="name", text=text, fails=is_sure)
        return
    if not name and "unknown" in built:
        yield Flaw(check="name", text="the wheel is named UNKNOWN: the build found no name", fails=True)
    for project, found in built.items():
        if version and own in (project, None):
            with suppress(InvalidVersion):
                # Builds add suffixes on purpose, as for a nightly.
                if Version(Version(version[0]).base_version) != Version(found.base_version):
                    text = f"the wheel has the version {found}, but {version[1]} says {version[0]}"
                    yield Flaw(
                        check="version", text=text, fails=from_backend and version[1] == "pyproject.toml"
                    )
        elif not any(found.release):
            text = f"{project} has the version {found}, which build tools give when they find none"
            yield Flaw(check="version", text=text)
