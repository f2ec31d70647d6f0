"""What the tests of verifying and publishing share."""

import json

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.rigs.cli import Farm
from tests.rigs.tiny import MAKE, script

CELL = "cp312-cpu-linux_x86_64"
WHEEL = "tiny-1.0-cp312-cp312-linux_x86_64.whl"
NO_BINARY = '[[overrides]]\nselect = "*"\nappend.build.ignore_checks = "lost-extension"\n'
"""The end of a matrix file, for tests that count other warnings."""


def tiny(farm, options="", rest="", axes="", python=("3.12",), before=""):
    """`rest` may start with further settings of [build]."""
    return script(farm, [*filter(None, [before]), f"{MAKE} {options}"], rest, axes, python=python)


def stored(farm, run, name, cell=CELL):
    return farm.home / "store/runs" / run / cell / name


def stranger(farm, folder, sandbox="bubblewrap"):
    """Another controller, which has nothing of the first but its store."""
    store = json.dumps(str(farm.home / "store"))
    return Farm(folder, TZ="Asia/Tokyo", LANG="de_DE.UTF-8").sandbox(sandbox, f"[store]\nurl = {store}\n")


def sign_with(farm, key=None):
    """Give the farm a key, outside its project, and return the public one's file."""
    key, folder = key or Ed25519PrivateKey.generate(), farm.project.parent
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "signing.pem").write_bytes(private)
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    (folder / "public.pem").write_bytes(public)
    farm.sandbox("bubblewrap", '[signing]\nkey_file = "../signing.pem"\n')
    return folder / "public.pem"
