"""DSSE envelopes around in-toto statements, with Ed25519 or ECDSA P-256 keys."""

import base64
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from farm import diagnostics
from farm.config.settings import Settings
from farm.errors import CheckFailed, InputError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey, EllipticCurvePublicKey
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

PAYLOAD_TYPE = "application/vnd.in-toto+json"
_MAKE_A_KEY = "Make one with `openssl genpkey -algorithm ed25519 -out signing.pem`."


@dataclass(frozen=True)
class PublicKey:
    key: "Ed25519PublicKey | EllipticCurvePublicKey"

    @property
    def id(self) -> str:
        from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

        return hashlib.sha256(
            self.key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        ).hexdigest()

    def has_signed(self, envelope: bytes) -> bool:
        payload, signatures = open_envelope(envelope)
        return any(self._verifies(signature, _to_be_signed(payload)) for signature in signatures)

    def _verifies(self, signature: bytes, message: bytes) -> bool:
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric import ec
        from cryptography.hazmat.primitives.hashes import SHA256

        try:
            if isinstance(self.key, ec.EllipticCurvePublicKey):
                self.key.verify(signature, message, ec.ECDSA(SHA256()))
            else:
                self.key.verify(signature, message)
        except InvalidSignature:
            return False
        return True


@dataclass(frozen=True)
class Signer:
    key: "Ed25519PrivateKey | EllipticCurvePrivateKey"

    @property
    def public(self) -> PublicKey:
        return PublicKey(self.key.public_key())

    def envelope(self, statement: bytes) -> bytes:
        from cryptography.hazmat.primitives.asymmetric import ec
        from cryptography.hazmat.primitives.hashes import SHA256

        if isinstance(self.key, ec.EllipticCurvePrivateKey):
            signature = self.key.sign(_to_be_signed(statement), ec.ECDSA(SHA256()))
        else:
            signature = self.key.sign(_to_be_signed(statement))
        envelope = {
            "payloadType": PAYLOAD_TYPE,
            "payload": base64.b64encode(statement).decode(),
            "signatures": [{"keyid": self.public.id, "sig": base64.b64encode(signature).decode()}],
        }
        return json.dumps(envelope).encode() + b"\n"


def open_envelope(envelope: bytes) -> tuple[bytes, list[bytes]]:
    """The payload and the signatures, unchecked."""
    try:
        parts = json.loads(envelope)
        if parts["payloadType"] == PAYLOAD_TYPE:
            return base64.b64decode(parts["payload"]), [
                base64.b64decode(s["sig"]) for s in parts["signatures"]
            ]
    except (ValueError, KeyError, TypeError):
        pass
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
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    password = config.password_env and _variable(
        config.password_env, settings.describe("signing.password_env")
    )
    try:
        key = load_pem_private_key(pem, password or None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        problem = "This is not a private key in PEM form, or signing.password_env does not fit it."
        raise InputError(f"{place}: {problem}", _MAKE_A_KEY) from None
    if isinstance(key, Ed25519PrivateKey) or (isinstance(key, EllipticCurvePrivateKey) and _is_p256(key)):
        return Signer(key)
    raise InputError(f"{place}: The key is neither Ed25519 nor ECDSA P-256.", _MAKE_A_KEY)


def load_public_key(path: Path) -> PublicKey:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    try:
        key = load_pem_public_key(_read(path, "--key"))
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if isinstance(key, Ed25519PublicKey) or (isinstance(key, EllipticCurvePublicKey) and _is_p256(key)):
        return PublicKey(key)
    raise InputError(
        f"--key: {path} is not an Ed25519 or ECDSA P-256 public key in PEM form.",
        "Get it from the private one with `openssl pkey -pubout`.",
    )


def _is_p256(key: "EllipticCurvePrivateKey | EllipticCurvePublicKey") -> bool:
    return key.curve.name == "secp256r1"


def _read(path: Path, place: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{place}: The file cannot be read: {error.strerror}.", "Correct the path."
        ) from None


def _variable(name: str, place: str) -> bytes:
    if not os.environ.get(name):
        raise InputError(f"{place}: {name} is not set.", "Export it first.")
    diagnostics.hide(os.environ[name])
    return os.fsencode(os.environ[name])
