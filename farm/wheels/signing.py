"""DSSE envelopes around in-toto statements, with Ed25519 or ECDSA P-256 keys."""

import hashlib
import json
import os
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farm import diagnostics
from farm.config.settings import Settings
from farm.errors import CheckFailed, InputError

PAYLOAD_TYPE = "application/vnd.in-toto+json"
_MAKE_A_KEY = "Make one with `openssl genpkey -algorithm ed25519 -out signing.pem`."


@dataclass(frozen=True)
class PublicKey:
    verify: Callable[..., None]
    id: str
    algorithm: tuple[Any, ...]
    """What signing and verifying take after the message."""

    def has_signed(self, envelope: bytes) -> bool:
        from cryptography.exceptions import InvalidSignature

        payload, signatures = open_envelope(envelope)
        for signature in signatures:
            with suppress(InvalidSignature):
                self.verify(signature, _to_be_signed(payload), *self.algorithm)
                return True
        return False


@dataclass(frozen=True)
class Signer:
    sign: Callable[..., bytes]
    public: PublicKey

    def envelope(self, statement: bytes) -> bytes:
        signature = self.sign(_to_be_signed(statement), *self.public.algorithm)
        envelope = {
            "payloadType": PAYLOAD_TYPE,
            "payload": b64encode(statement).decode(),
            "signatures": [{"keyid": self.public.id, "sig": b64encode(signature).decode()}],
        }
        return json.dumps(envelope).encode() + b"\n"


def open_envelope(envelope: bytes) -> tuple[bytes, list[bytes]]:
    """The payload and the signatures, unchecked."""
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        parts = json.loads(envelope)
        if parts["payloadType"] == PAYLOAD_TYPE:
            return b64decode(parts["payload"]), [b64decode(each["sig"]) for each in parts["signatures"]]
    raise CheckFailed("The signed provenance is not a DSSE envelope around an in-toto statement.")


def _to_be_signed(payload: bytes) -> bytes:
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def load_signer(settings: Settings) -> Signer | None:
    """The key of `[signing]`, if the config has one."""
    config = settings.config.signing
    if config.key_file:
        place = settings.describe("signing.key_file")
        pem = _read(settings.resolve(config.key_file), place)
    elif config.key_env:
        place = settings.describe("signing.key_env")
        pem = _variable(config.key_env, place)
    else:
        return None
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    variable = config.password_env
    password = _variable(variable, settings.describe("signing.password_env")) if variable else None
    try:
        key: Any = load_pem_private_key(pem, password)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        problem = "This is not a private key in PEM form, or signing.password_env does not fit it."
        raise InputError(f"{place}: {problem}", _MAKE_A_KEY) from None
    if public := _supported(key.public_key()):
        return Signer(key.sign, public)
    raise InputError(f"{place}: The key is neither Ed25519 nor ECDSA P-256.", _MAKE_A_KEY)


def load_public_key(path: Path) -> PublicKey:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    with suppress(ValueError, UnsupportedAlgorithm):
        if key := _supported(load_pem_public_key(_read(path, "--key"))):
            return key
    raise InputError(
        f"--key: {path} is not an Ed25519 or ECDSA P-256 public key in PEM form.",
        "Get it from the private one with `openssl pkey -pubout`.",
    )


def _supported(key: object) -> PublicKey | None:
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519

    if not isinstance(key, ed25519.Ed25519PublicKey) and not (
        isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1"
    ):
        return None
    der = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    algorithm = (ec.ECDSA(hashes.SHA256()),) if isinstance(key, ec.EllipticCurvePublicKey) else ()
    return PublicKey(key.verify, hashlib.sha256(der).hexdigest(), algorithm)


def _read(path: Path, place: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        problem = f"The file cannot be read: {error.strerror}."
        raise InputError(f"{place}: {problem}", "Correct the path.") from None


def _variable(name: str, place: str) -> bytes:
    if not os.environ.get(name):
        raise InputError(f"{place}: {name} is not set.", "Export it first.")
    diagnostics.hide(os.environ[name])
    return os.fsencode(os.environ[name])
