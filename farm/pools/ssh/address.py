"""Where a host is, how to know it, and how to log in."""

import getpass
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from glob import glob
from pathlib import Path

from paramiko import SSHConfig, SSHConfigDict, SSHException

from farm.config.pools.ssh import split_host
from farm.errors import InputError
from farm.text import read_text

_DEEPEST = 8
_IDENTITIES = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")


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


@dataclass(frozen=True)
class Resolver:
    """Finds a host as `ssh` would, in `~/.ssh/config`. `key` and `known_hosts` win over the file."""

    file: Path
    key: Path | None
    known_hosts: Path | None

    def address(self, host: str) -> Address:
        try:
            return self._resolve(host, (), 0)
        except (ValueError, OSError, SSHException) as error:
            raise InputError(f"{self.file}, for {host}: {str(error).rstrip('.')}.", "Correct it.") from None

    def _resolve(self, host: str, through: Sequence[str], depth: int) -> Address:
        if depth > _DEEPEST:
            raise ValueError("ProxyJump leads in a circle")
        user, name, port = split_host(host.removeprefix("ssh://"))
        found = self._lookup(name, user, port)
        # Whichever of the two comes first in the file counts.
        way = next((key for key in found if key in ("proxyjump", "proxycommand")), "")
        proxy = found.get(way) if str(found.get(way)).lower() != "none" else None
        hops = through or (proxy.split(",") if proxy and way == "proxyjump" else [])
        identities = [Path(file).expanduser() for file in found.get("identityfile", _IDENTITIES)]
        return Address(
            host=found["hostname"],
            port=_port(found.get("port", "22")),
            user=found.get("user") or getpass.getuser(),
            key=None if depth else self.key,
            known_hosts=[self.known_hosts] if self.known_hosts else _known_hosts(found),
            alias=found.get("hostkeyalias"),
            identities=[*identities, self.key] if depth and self.key else identities,
            identities_only=found.get("identitiesonly", "").lower() == "yes",
            jump=self._resolve(hops[-1].strip(), hops[:-1], depth + 1) if hops else None,
            proxy_command=None if hops else proxy,
            compress=found.get("compression", "").lower() == "yes",
            silence=_silence(found),
        )

    def _lookup(self, name: str, user: str | None, port: int | None) -> SSHConfigDict:
        # The first value counts, and so these also reach the %r and %p of a ProxyCommand.
        given = [f"{key} {value}" for key, value in (("User", user), ("Port", port)) if value]
        lines = _lines(self.file, "Host *", 0) if self.file.exists() else ()
        return SSHConfig.from_text("\n".join([*given, *lines])).lookup(name)


def _port(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 65536:
        raise ValueError(f"{text!r} is not a port")
    return int(text)


def _silence(found: SSHConfigDict) -> float:
    interval = found.get("serveraliveinterval", "")
    seconds = int(interval) * int(found.get("serveralivecountmax", "3")) if interval.isdecimal() else 0
    return seconds if seconds > 0 else Address.silence


def _known_hosts(found: SSHConfigDict) -> list[Path]:
    own = found.get("userknownhostsfile", "~/.ssh/known_hosts")
    shared = found.get("globalknownhostsfile", "/etc/ssh/ssh_known_hosts")
    return [Path(name).expanduser() for name in (*_words(own), *_words(shared)) if name != "none"]


def _words(text: str) -> list[str]:
    return [word.strip('"') for word in re.findall(r'"[^"]*"|\S+', text)]


def _lines(file: Path, block: str, depth: int) -> Iterator[str]:
    """The file with what it includes, which paramiko leaves out."""
    if depth > _DEEPEST:
        raise ValueError("Include leads in a circle")
    for line in read_text(file, "replace").splitlines():
        keyword, rest = [*re.split(r"[\s=]+", line.strip(), maxsplit=1), ""][:2]
        if keyword.lower() in ("host", "match"):
            block = line
        if keyword.lower() != "include":
            yield line
            continue
        for pattern in _words(rest):
            for name in sorted(glob(str(Path.home() / ".ssh" / Path(pattern).expanduser()))):  # noqa: PTH207
                yield from _lines(Path(name), block, depth + 1)
                yield block
