import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from google.protobuf import json_format
from in_toto_attestation.predicates.provenance.v1.provenance_pb2 import Provenance
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.statement import Statement
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey

from tests.release.projects import CELL, WHEEL, sign_with, tiny
from tests.rigs.cli import Farm
from tests.rigs.files import change_a_byte, sha256
from tests.rigs.git import git, repository
from tests.rigs.tiny import IMPORT


@pytest.fixture
def farm(fake_farm):
    return fake_farm


def fetched(farm):
    farm("fetch", "latest", "-o", "../got")
    return farm.project.parent / "got" / CELL / WHEEL


def beside(wheel, suffix):
    return wheel.with_name(wheel.name + suffix)


def signed_payload(envelope, public):
    """As securesystemslib checks it."""
    parsed = Envelope.from_dict(json.loads(envelope.read_bytes()))
    (keyid,) = parsed.signatures
    parsed.verify([SSlibKey.from_crypto(serialization.load_pem_public_key(public.read_bytes()), keyid)], 1)
    return parsed.payload


def loaded(payload):
    """As in-toto's library reads it, which refuses unknown fields."""
    statement = Statement.copy_from_pb(json_format.Parse(payload, statement_pb2.Statement()))
    statement.validate()
    return statement.pb, json_format.ParseDict(
        json_format.MessageToDict(statement.pb.predicate), Provenance()
    )


@pytest.mark.parametrize(
    "make", [ed25519.Ed25519PrivateKey.generate, lambda: ec.generate_private_key(ec.SECP256R1())]
)
@pytest.mark.real
def test_other_libraries_read_the_provenance_the_signature_and_the_bill(tmp_path, make):
    farm = Farm(tmp_path)
    public = sign_with(tiny(farm, rest='requires = "six"\nsecrets = "TOKEN"\n'), make())
    head = git(repository(farm.project, {}), "rev-parse", "HEAD")
    run = farm.submit(env={"TOKEN": "hunter2-hunter2"}).json["run"]
    wheel = fetched(farm)

    payload = signed_payload(beside(wheel, ".intoto.jsonl"), public)
    statement, provenance = loaded(payload)
    assert statement.predicate_type == "https://slsa.dev/provenance/v1"
    assert statement.subject[0].digest["sha256"] == sha256(wheel.read_bytes())
    needs = {
        need.name.partition("-")[0]: need.digest for need in provenance.build_definition.resolved_dependencies
    }
    assert needs["commit"]["gitCommit"] == head
    assert {"source", "image", "six"} <= needs.keys()
    assert provenance.run_details.metadata.invocation_id == f"{run}/{CELL}"
    assert b"python make_wheel.py" in payload
    assert b"hunter2" not in payload
    assert str(farm.project.parent).encode() not in payload

    bill = beside(wheel, ".cdx.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(bill) is None
    parts = {part["name"]: part for part in json.loads(bill)["components"]}
    assert parts["gcc"]["purl"].startswith("pkg:conda/gcc@13.")
    assert parts["six"]["hashes"][0]["content"] == needs["six"]["sha256"]

    assert farm("verify", wheel, "--key", public, "--json").json["signature"] == "valid"
    with pytest.raises(VerificationError):
        signed_payload(beside(wheel, ".intoto.jsonl"), sign_with(farm, make()))
    assert "no valid signature" in farm("verify", wheel, "--key", public, expect=1).err


def test_a_change_to_the_wheel_or_any_file_beside_it_is_caught(farm):
    public = sign_with(tiny(farm))
    farm.submit()
    wheel = fetched(farm)
    for suffix in ("", ".cdx.json", ".provenance.json", ".intoto.jsonl"):
        original = beside(wheel, suffix).read_bytes()
        change_a_byte(beside(wheel, suffix))
        farm("verify", wheel, "--key", public, expect=1)
        beside(wheel, suffix).write_bytes(original)
    assert "Signature: valid" in farm("verify", wheel).out
    unchecked = farm.sandbox("bubblewrap")("verify", wheel)
    assert ("Signature: not checked" in unchecked.out, "--key" in unchecked.err) == (True, True)
    beside(wheel, ".intoto.jsonl").unlink()
    assert "is not signed" in farm("verify", wheel, "--key", public, expect=1).err
    beside(wheel, ".provenance.json").write_text("[]")
    assert "not a statement" in farm("verify", wheel, expect=1).err
    assert "There is no file" in farm("verify", "absent.whl", expect=2).err


def test_a_key_never_vouches_for_a_build_that_it_has_not_seen(farm):
    unsigned = tiny(farm).submit()
    sign_with(farm)
    planned = farm("plan", "--json").cell
    assert (planned["action"], "not signed" in planned["why"]) == ("build", True)
    signed = farm.submit()
    assert farm("plan", "--json").cell["action"] == "reuse"
    assert (signed.cell["reused"], signed.digests) == (False, unsigned.digests)
    assert "not signed with this config's key" in signed.cell["notes"][0]
    again = farm.submit().cell
    assert (again["reused"], again["attestations"]) == (True, signed.cell["attestations"])


def test_a_local_version_is_signed_again_and_names_the_wheel_that_was_built(farm):
    public = sign_with(tiny(farm, rest=IMPORT))
    built = farm.submit().cell["wheels"][0]
    farm("publish", "latest", "--to", "../index", "--local-version")
    (wheel,) = farm.project.parent.glob("index/cpu/files/**/*.whl")
    assert wheel.name == WHEEL.replace("1.0", "1.0+cpu")
    farm("verify", wheel, "--key", public)
    _, provenance = loaded(signed_payload(beside(wheel, ".intoto.jsonl"), public))
    original = provenance.run_details.byproducts[-1]
    assert (original.name, original.digest["sha256"]) == (built["name"], built["sha256"])
    keyless = farm.sandbox("bubblewrap")("publish", "latest", "--to", "../other", "--local-version", expect=2)
    assert "must be signed again" in keyless.err


def test_an_encrypted_key_may_come_from_a_variable(farm):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    pem = ed25519.Ed25519PrivateKey.generate().private_bytes(
        *form, serialization.BestAvailableEncryption(b"open")
    )
    tiny(farm).sandbox("bubblewrap", '[signing]\nkey_env = "KEY"\npassword_env = "WORD"\n')
    assert "signing.key_env: KEY is not set" in farm("submit", expect=2).err
    wrong = farm("submit", expect=2, env={"KEY": pem.decode(), "WORD": "shut"})
    assert "password_env does not fit" in wrong.err
    assert not (farm.home / "store/runs").exists()
    assert len(farm.submit(env={"KEY": pem.decode(), "WORD": "open"}).cell["attestations"]) == 3


def test_a_key_of_another_kind_is_refused(farm):
    public = sign_with(tiny(farm), rsa.generate_private_key(65537, 2048))
    assert "neither Ed25519 nor ECDSA P-256" in farm("submit", expect=2).err
    assert "--key" in farm("verify", WHEEL, "--key", public, expect=2).err


def test_a_key_inside_the_source_folder_reaches_neither_the_build_nor_the_store(farm):
    key = sign_with(tiny(farm)).with_name("signing.pem").rename(farm.project / "key.pem")
    farm.sandbox("bubblewrap", '[signing]\nkey_file = "key.pem"\n').submit()
    secret = key.read_bytes().splitlines()[1]
    assert not [path for path in farm.home.rglob("*") if path.is_file() and secret in path.read_bytes()]
