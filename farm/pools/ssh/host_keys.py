"""Check a host's key. paramiko's own reader knows neither patterns nor `@revoked`."""

import re
from collections.abc import Iterator

from paramiko import HostKeys, MissingHostKeyPolicy, PKey, SSHClient

from farm.errors import Refused
from farm.pools.ssh.address import Address


class HostKeyCheck(MissingHostKeyPolicy):
    """For a client that has no keys loaded, so that each one comes here."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._trusted = {tuple(key.split()[:2]) for key in address.host_keys}
        self._revoked: set[tuple[str, ...]] = set()
        for marker, key in _entries(address):
            if marker in ("", "@revoked"):
                (self._revoked if marker else self._trusted).add(key)

    def knows(self, algorithm: str) -> bool:
        kind = "ssh-rsa" if algorithm in ("rsa-sha2-256", "rsa-sha2-512") else algorithm
        return any(key[0] == kind for key in self._trusted)

    def missing_host_key(self, client: SSHClient, hostname: str, key: PKey) -> None:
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
    for file in address.known_hosts:
        try:
            lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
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
