"""Whether a wheel on disk is the one that the files beside it describe."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from farm.errors import CheckFailed, InputError
from farm.files import sha256_of_file
from farm.wheels.provenance import BILL, ENVELOPE, PREDICATE_TYPE, STATEMENT, STATEMENT_TYPE, Json
from farm.wheels.signing import PublicKey, open_envelope

_AGAIN = "Do not use it. Fetch it again, with the files beside it."


@dataclass(frozen=True)
class Attested:
    sha256: str
    signature: str
    """`valid`, `not checked` or `none`."""
    source: Json
    cell: str
    built_in: str
    outputs: list[str]
    """The build's further files that were found beside the wheel, and match."""


def check_file(wheel: Path, key: PublicKey | None) -> Attested:
    if not wheel.is_file():
        raise InputError(f"There is no file {wheel}.", "Name a wheel that `farm fetch` wrote, or a run.")
    statement, signature = _statement(wheel, key)
    try:
        return _compare(wheel, json.loads(statement), signature)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise CheckFailed(
            f"The provenance of {wheel} is not a statement that wheelfarm wrote.", _AGAIN
        ) from None


def _beside(wheel: Path, suffix: str) -> bytes | None:
    path = wheel.with_name(wheel.name + suffix)
    return path.read_bytes() if path.is_file() else None


def _statement(wheel: Path, key: PublicKey | None) -> tuple[bytes, str]:
    plain, envelope = _beside(wheel, STATEMENT), _beside(wheel, ENVELOPE)
    if envelope is None:
        if key:
            raise CheckFailed(f"{wheel} is not signed: there is no {wheel.name}{ENVELOPE} beside it.", _AGAIN)
        if plain is None:
            raise CheckFailed(f"There is no {wheel.name}{STATEMENT} beside {wheel}.", _AGAIN)
        return plain, "none"
    if key and not key.has_signed(envelope):
        raise CheckFailed(f"{wheel}{ENVELOPE} has no valid signature by the key {key.id[:16]}.", _AGAIN)
    signed, _ = open_envelope(envelope)
    if plain not in (None, signed):
        raise CheckFailed(f"{wheel}{STATEMENT} is not the statement that was signed.", _AGAIN)
    return signed, "valid" if key else "not checked"


def _compare(wheel: Path, statement: Json, signature: str) -> Attested:
    if (statement["_type"], statement["predicateType"]) != (STATEMENT_TYPE, PREDICATE_TYPE):
        raise ValueError
    subjects = {subject["name"]: subject["digest"]["sha256"] for subject in statement["subject"]}
    if wheel.name not in subjects:
        raise CheckFailed(f"The provenance beside {wheel} is that of another wheel.", _AGAIN)
    # Names come from the statement, so only what really lies below the wheel's folder is looked at.
    at_hand = {p.relative_to(wheel.parent).as_posix(): p for p in (wheel, *wheel.parent.glob("outputs/**/*"))}
    present = [name for name in subjects if name in at_hand]
    for name in present:
        if (actual := sha256_of_file(at_hand[name])) != subjects[name]:
            problem = f"its sha256 is {actual}, but its provenance says {subjects[name]}"
            raise CheckFailed(f"{at_hand[name]} has changed: {problem}.", _AGAIN)
    details = statement["predicate"]["runDetails"]
    byproducts = {file["name"]: file["digest"]["sha256"] for file in details["byproducts"]}
    bill = _beside(wheel, BILL)
    if bill is None or hashlib.sha256(bill).hexdigest() != byproducts[wheel.name + BILL]:
        raise CheckFailed(f"{wheel}{BILL} is missing, or is not the bill that the provenance names.", _AGAIN)
    asked = statement["predicate"]["buildDefinition"]["externalParameters"]
    built_in = details["metadata"]["invocationId"].partition("/")[0]
    outputs = [name for name in present if name != wheel.name]
    return Attested(subjects[wheel.name], signature, dict(asked["source"]), asked["cell"], built_in, outputs)
