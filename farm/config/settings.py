"""`config.toml`: where builds run, and where results and cache entries go."""

import os
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from farm.config.pools.kinds import PoolConfig
from farm.config.pools.local import LocalPoolConfig
from farm.config.toml.file import TomlFile
from farm.files import user_path
from farm.model.fields import Duration, Name, Size, Table, Text, Variable


def _address(*schemes: str, folder: bool = False) -> AfterValidator:
    def check(url: str) -> str:
        if folder and "://" not in url:
            return url
        try:
            parts = urlsplit(url)
            valid = parts.scheme in schemes and (parts.hostname or parts.scheme == "file") and parts.port != 0
        except ValueError:
            valid = False
        # The value is left out of these messages, since it may hold a password.
        if not valid or any(letter.isspace() or letter == "|" for letter in parts.netloc):
            forms = ", ".join(f"{scheme}://" for scheme in schemes)
            raise ValueError(f"This is not a usable address. Write one that starts with one of: {forms}")
        if "@" in parts.netloc:
            raise ValueError("This file must hold no secrets. Take the credentials out of the address.")
        return url

    return AfterValidator(check)


class StoreConfig(Table):
    """Where wheels, logs and records go."""

    url: Annotated[Text, _address("s3", "gs", "file", folder=True)] | None = None
    """`s3://BUCKET/PREFIX`, `gs://BUCKET/PREFIX` or a folder. By default a folder in `FARM_HOME`."""
    endpoint: Annotated[Text, _address("http", "https")] | None = None
    """The address of a compatible server, such as MinIO."""
    region: Text | None = None
    """The S3 bucket's region."""
    profile: Text | None = None
    """The AWS profile whose credentials to use."""
    retention: Duration | None = None
    """`farm gc` removes runs older than this. By default they are kept."""


class CacheConfig(Table):
    """The cache that Bazel and ccache share."""

    url: Annotated[Text, _address("http", "https", "grpc", "grpcs")] | None = None
    """An external server. By default one is embedded in each run."""
    mode: Literal["read-write", "read-only", "off"] = "read-write"
    required: bool = False
    """Whether a cell stops, instead of going on more slowly, when the cache fails."""
    token_env: Variable | None = None
    """The variable that holds the server's token, or with `user` its password."""
    token_file: Text | None = None
    """The file that holds it instead."""
    user: Text | None = None
    """The name for HTTP basic authentication. Without one, the token is sent as a bearer token."""
    ca_file: Text | None = None
    """The certificates of a private authority that signed the server's."""
    max_size: Size = 50 << 30
    """The embedded cache's cap."""


class Mirrors(Table):
    """Where packages come from. Locks name no servers, so they hold for any mirror."""

    pypi: Annotated[Text, _address("http", "https")] | None = None
    """A simple index. By default the one in `UV_DEFAULT_INDEX` or `PIP_INDEX_URL`, or else PyPI."""
    conda: Annotated[Text, _address("http", "https")] | None = None
    """A server that has `conda-forge` as a folder."""


class Notify(Table):
    """Who hears of a run that does not pass."""

    webhook_env: Variable | None = None
    """The variable that holds a URL. It gets a JSON message whose `text` suits chat services."""


class Signing(Table):
    """The key that signs provenance: Ed25519 or ECDSA P-256, in PEM form."""

    key_file: Text | None = None
    """The file that holds the private key."""
    key_env: Variable | None = None
    """The variable that holds it instead."""
    password_env: Variable | None = None
    """The variable that holds the password of an encrypted key."""

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if self.model_fields_set and bool(self.key_file) == bool(self.key_env):
            raise ValueError("Give either key_file or key_env.")
        return self


class Config(Table):
    """Where wheelfarm builds, and where the results go."""

    store: StoreConfig = Field(default_factory=StoreConfig)
    cache: CacheConfig = Field(default_factory=CacheConfig)
    mirrors: Mirrors = Field(default_factory=Mirrors)
    signing: Signing = Field(default_factory=Signing)
    notify: Notify = Field(default_factory=Notify)
    pools: dict[Name, PoolConfig] = Field(default_factory=dict)
    """A job goes to the first that fits. By default there is one, of the kind `local`."""
    attempts: Annotated[int, Field(ge=1, le=100)] = 3
    """How often a job is tried when machines fail. A build that fails is never tried again."""


@dataclass(frozen=True)
class Settings:
    """A config, and the file that it came from."""

    config: Config
    path: Path | None = None

    @property
    def base(self) -> Path:
        """The folder from which the config's relative paths start."""
        return self.path.absolute().parent if self.path else Path.cwd()

    @property
    def registry_lock(self) -> Path:
        """Where `farm images push` notes digests."""
        return self.base / "registry.lock"

    @property
    def pools(self) -> dict[str, PoolConfig]:
        return self.config.pools or {"local": LocalPoolConfig(kind="local")}

    def resolve(self, path: str) -> Path:
        return user_path(path, self.base)

    def describe(self, key: str) -> str:
        return f"{self.path or 'config.toml'}: {key}"


def load_settings(chosen: Path | None) -> Settings:
    named = chosen or os.environ.get("FARM_CONFIG")
    path = Path(named or "config.toml")
    if not named and not path.is_file():
        return Settings(Config())
    file = TomlFile(path, "Correct --config or FARM_CONFIG, or leave it out to build on this machine.")
    if not named and file.data and not any(map(_resembles_ours, file.data)):
        # Other tools use this name too, and a project's own file is no mistake.
        return Settings(Config())
    config = file.validate(Config)
    file.raise_problems()
    return Settings(config, path)


def _resembles_ours(key: str) -> bool:
    return bool(get_close_matches(key, Config.model_fields, cutoff=0.75))
