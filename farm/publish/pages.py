"""The pages of a simple index. The JSON (PEP 691) is the record, and the HTML (PEP 503) is made from it."""

from abc import abstractmethod
from html import escape
from typing import Self

from packaging.utils import parse_wheel_filename
from packaging.version import Version
from pydantic import BaseModel, ConfigDict, Field, field_validator

JSON_TYPE, HTML_TYPE = "application/vnd.pypi.simple.v1+json", "text/html; charset=utf-8"
_API = "1.1"


class _Model(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, populate_by_name=True, defer_build=True)


class Hashes(_Model):
    sha256: str


class Listed(_Model):
    filename: str
    url: str
    hashes: Hashes
    size: int
    requires_python: str | None = Field(default=None, alias="requires-python")
    core_metadata: Hashes = Field(alias="core-metadata")
    yanked: bool | str | None = None

    @field_validator("filename")
    @classmethod
    def _is_a_wheel(cls, name: str) -> str:
        parse_wheel_filename(name)
        return name

    @property
    def version(self) -> Version:
        return parse_wheel_filename(self.filename)[1]

    @property
    def release(self) -> Version:
        """Local versions of one release count as one."""
        return Version(self.version.public)

    def link(self) -> str:
        metadata = f"sha256={self.core_metadata.sha256}"
        attributes = {
            "href": f"{self.url}#sha256={self.hashes.sha256}",
            "data-requires-python": self.requires_python,
            "data-core-metadata": metadata,
            # Its name before PEP 714.
            "data-dist-info-metadata": metadata,
            "data-yanked": "" if self.yanked is True else self.yanked or None,
        }
        written = " ".join(
            f'{name}="{escape(text)}"' for name, text in attributes.items() if text is not None
        )
        return f"<a {written}>{escape(self.filename)}</a>"


class Page(_Model):
    meta: dict[str, object] = {"api-version": _API}

    def as_json(self) -> bytes:
        return self.model_dump_json(by_alias=True, exclude_none=True, indent=1).encode()

    def as_html(self) -> bytes:
        version = f'<meta name="pypi:repository-version" content="{_API}">'
        head = f'<meta charset="utf-8">{version}<title>Links</title>'
        links = "".join(f"{link}<br>\n" for link in self.links())
        return f"<!DOCTYPE html>\n<html><head>{head}</head><body>\n{links}</body></html>\n".encode()

    @abstractmethod
    def links(self) -> list[str]: ...


class ProjectPage(Page):
    name: str = ""
    versions: list[str] = []
    files: list[Listed] = []

    def with_files(self, name: str, files: list[Listed]) -> Self:
        files = sorted(files, key=lambda file: (file.version, file.filename))
        versions = list(dict.fromkeys(str(file.version) for file in files))
        return self.model_copy(update={"name": name, "files": files, "versions": versions})

    def links(self) -> list[str]:
        return [file.link() for file in self.files]


class Project(_Model):
    name: str


class RootPage(Page):
    projects: list[Project] = []

    def with_project(self, name: str) -> Self:
        projects = {name: Project(name=name)} | {project.name: project for project in self.projects}
        return self.model_copy(update={"projects": [projects[name] for name in sorted(projects)]})

    def links(self) -> list[str]:
        return [f'<a href="{escape(p.name)}/">{escape(p.name)}</a>' for p in self.projects]
