"""Log in with keys, and tell a refusal from a connection that broke meanwhile."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from paramiko import Agent, AuthenticationException, PKey, SSHException, Transport
from paramiko.pkey import UnknownKeyType

from farm.errors import Refused
from farm.pools.ssh.address import Address


class Login:
    """An `auth_strategy` for paramiko. It never asks for a password."""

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
        try:
            agent = Agent()
        except (SSHException, OSError):
            return
        with closing(agent):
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
