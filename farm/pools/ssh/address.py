"""Where a host is, how to know it, and how to log in."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    user: str
    key: Path | None = None
    """The only key to offer. Without one, the agent's keys and `identities` are tried."""
    host_keys: Sequence[str] = ()
    """Keys that the host may show. Each is `TYPE BASE64`, as in a `.pub` file."""
    known_hosts: Sequence[Path] = ()
    """Files with more of them."""
    alias: str | None = None
    """The host's name in those files, if not the usual one."""
    identities: Sequence[Path] = ()
    identities_only: bool = False
    """Whether to leave out the agent's keys that are not among `identities`."""
    jump: "Address | None" = None
    proxy_command: str | None = None
    compress: bool = False
    silence: float = 20
    """The seconds without an answer after which a connection counts as cut."""

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.user}@{host}" + (f":{self.port}" if self.port != 22 else "")

    @property
    def known_as(self) -> str:
        return self.alias or (self.host if self.port == 22 else f"[{self.host}]:{self.port}").lower()
