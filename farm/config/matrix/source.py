"""The `[source]` table."""

import re
from typing import Self

from pydantic import field_validator, model_validator

from farm.model.fields import Sha256, Table, Text, path_inside


class Source(Table):
    """Where the project comes from. Give one of `path`, `git`, `url` and `pypi`."""

    path: Text | None = None
    """A folder, relative to the matrix file."""
    git: Text | None = None
    """A git repository."""
    ref: Text | None = None
    """The branch, tag or commit of `git`. By default its HEAD."""
    url: Text | None = None
    """A tar or zip archive: an HTTP address, or a file relative to the matrix file."""
    sha256: Sha256 | None = None
    """The digest of the archive at `url`."""
    pypi: Text | None = None
    """A source distribution on the package index, as `name==version`."""
    subdirectory: Text | None = None
    """The folder within the source in which commands run."""
    git_metadata: bool = True
    """Whether builds get a `.git` with the commit's history and tags."""

    @field_validator("pypi")
    @classmethod
    def _one_release(cls, value: str) -> str:
        if not re.fullmatch(r"\s*[A-Za-z0-9][\w.-]*\s*==\s*[0-9][\w.!+]*\s*", value):
            raise ValueError(f'{value!r} does not name one release. Write it as "brotli==1.1.0".')
        return "".join(value.split())

    @field_validator("subdirectory")
    @classmethod
    def _inside(cls, value: str) -> str:
        if not (folder := path_inside(value)):
            raise ValueError(f"{value!r} leads out of the source. Give a folder inside it.")
        return str(folder)

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        given = [key for key in ("path", "git", "url", "pypi") if getattr(self, key)]
        if len(given) != 1:
            found = f"This has {' and '.join(given)}." if given else "This names no source."
            raise ValueError(f"{found} Give exactly one of path, git, url and pypi.")
        if self.ref and not self.git:
            raise ValueError("ref goes with git. Remove ref, or name a repository with git.")
        if self.url and not self.sha256:
            raise ValueError("url needs the archive's digest. Add sha256; `sha256sum FILE` prints it.")
        if self.sha256 and not self.url:
            raise ValueError("sha256 goes with url. Remove sha256, or name an archive with url.")
        return self


class Sdist(Table):
    """The file on the package index that a `pypi` source was found to be."""

    file: Text
    sha256: Sha256
