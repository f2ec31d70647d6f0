"""Where a host is, how to know it, and how to log in."""

import getpass
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from glob import glob
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko import PKey, SSHConfig, SSHConfigDict, SSHException
from paramiko.pkey import UnknownKeyType

from farm.config.pools.ssh import split_host
from farm.errors import InputError, Refused, ignoring
from farm.files import user_path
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
        identities = [user_path(file, Path()) for file in found.get("identityfile", _IDENTITIES)]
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
    return [user_path(name, Path()) for name in (*_words(own), *_words(shared)) if name != "none"]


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
            for name in sorted(glob(str(user_path(pattern, Path.home() / ".ssh")))):  # noqa: PTH207
                yield from _lines(Path(name), block, depth + 1)
                yield block


class KnownHostKeys(paramiko.MissingHostKeyPolicy):
    """For a client that has no keys loaded, so that each one comes here."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._trusted = {tuple(key.split()[:2]) for key in address.host_keys}
        self._revoked: set[tuple[str, ...]] = set()
        for marker, key in _entries(address):
            if marker in ("", "@revoked"):
                (self._revoked if marker else self._trusted).add(key)

    def has_kind(self, algorithm: str) -> bool:
        kind = "ssh-rsa" if algorithm in ("rsa-sha2-256", "rsa-sha2-512") else algorithm
        return any(key[0] == kind for key in self._trusted)

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: PKey) -> None:
        address = self._address
        files = " or ".join(map(str, address.known_hosts))
        text = key.get_name(), key.get_base64()
        shown = f"{key.get_name()} {key.fingerprint}"
        if text in self._revoked:
            raise Refused(f"The host key of {address} is revoked ({shown}).", "Give it a new one.")
        if text in self._trusted:
            return
        check = "Compare that with `ssh-keygen -lf /etc/ssh/ssh_host_*_key.pub` on the host"
        if not self._trusted:
            raise Refused(
                f"The host key of {address} is not known. It shows {shown}.",
                f"{check}, and add a line for {address.known_as} to {files or 'known_hosts'}.",
            )
        raise Refused(
            f"The host key of {address} has changed, so this may be another machine. It shows {shown}.",
            f"{check}. If they agree, replace the line for {address.known_as} in {files}." if files else "",
        )


def _entries(address: Address) -> Iterator[tuple[str, tuple[str, ...]]]:
    """paramiko's own reader knows neither patterns nor `@revoked`."""
    for file in address.known_hosts:
        try:
            lines = read_text(file, "replace").splitlines()
        except FileNotFoundError:
            continue
        except OSError as error:
            raise Refused(f"{file} cannot be read: {error.strerror}.", "Correct known_hosts.") from None
        for words in map(str.split, lines):
            marker = words.pop(0) if words and words[0].startswith("@") else ""
            if len(words) >= 3 and not words[0].startswith("#") and _names(words[0], address.known_as):
                yield marker, tuple(words[1:3])


def _names(field: str, host: str) -> bool:
    if field.startswith("|1|"):
        try:
            return paramiko.HostKeys.hash_host(host, field) == field
        except (ValueError, AssertionError):
            return False
    matching = [
        pattern
        for pattern in field.lower().split(",")
        if re.fullmatch(re.escape(pattern.removeprefix("!")).replace(r"\*", ".*").replace(r"\?", "."), host)
    ]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


class Login:
    """An `auth_strategy` for paramiko. It tells a refusal from a cut, and never asks for a password."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._unusable: list[str] = []

    def authenticate(self, transport: paramiko.Transport) -> None:
        offered = 0
        for key in self._keys():
            try:
                transport.auth_publickey(self._address.user, key)
            except (SSHException, EOFError) as error:
                # sshd hangs up after a few wrong keys, six by default.
                if not transport.is_active() and offered >= 2:
                    break
                timed_out = isinstance(error, paramiko.AuthenticationException) and "timeout" in str(error)
                if timed_out or not transport.is_active():
                    raise
            if transport.is_authenticated():
                return
            offered += 1
        problem = "refused the login" if offered else "needs a key, and there is none to offer"
        raise Refused(
            " ".join([f"{self._address} {problem}.", *self._unusable]),
            "Check the user, key_file or `ssh-add -l`, and the host's authorized_keys.",
        )

    def _keys(self) -> Iterator[PKey]:
        address = self._address
        files = [address.key] if address.key else [file for file in address.identities if file.exists()]
        loaded = [key for file in files if (key := self._load(file))]
        yield from loaded
        only_these = bool(address.key) or address.identities_only
        public = "".join(map(_public_half, files))
        with ignoring(SSHException, OSError), closing(paramiko.Agent()) as agent:
            # Those that the user named go first, before the host loses patience.
            for held in sorted(agent.get_keys(), key=lambda key: key.get_base64() not in public):
                if held not in loaded and (held.get_base64() in public or not only_these):
                    yield held

    def _load(self, file: Path) -> PKey | None:
        try:
            return PKey.from_path(file)
        except OSError as error:
            self._unusable.append(f"{file} cannot be read: {error.strerror}.")
        except TypeError:
            self._unusable.append(f"{file} has a passphrase, so the agent must hold it.")
        except (ValueError, SSHException, UnknownKeyType, UnsupportedAlgorithm):
            self._unusable.append(f"{file} is not a private key that can be used without the agent.")
        return None


def _public_half(file: Path) -> str:
    with suppress(OSError):
        return Path(f"{str(file).removesuffix('.pub')}.pub").read_text(errors="replace")
    return ""
