"""Check the host's key, and offer the user's."""

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from paramiko import Agent, AuthenticationException, HostKeys, PKey, SSHException, Transport
from paramiko.pkey import UnknownKeyType

from farm.errors import Refused, ignoring
from farm.pools.ssh.address import Address
from farm.text import read_text


class KnownHostKeys:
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

    def check(self, key: PKey) -> None:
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
            return HostKeys.hash_host(host, field) == field
        except (ValueError, AssertionError):
            return False
    matching = [
        pattern
        for pattern in field.lower().split(",")
        if re.fullmatch(re.escape(pattern.removeprefix("!")).replace(r"\*", ".*").replace(r"\?", "."), host)
    ]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


class Login:
    """It tells a refusal from a cut, and never asks for a password."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._unusable: list[str] = []

    def authenticate(self, transport: Transport) -> None:
        offered = 0
        for key in self._keys():
            try:
                transport.auth_publickey(self._address.user, key)
            except (SSHException, EOFError) as error:
                # sshd hangs up after a few wrong keys, six by default.
                if not transport.is_active() and offered >= 2:
                    break
                timed_out = isinstance(error, AuthenticationException) and "timeout" in str(error)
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
        with ignoring(SSHException, OSError), closing(Agent()) as agent:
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
