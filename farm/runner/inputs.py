"""A machine keeps its inputs for many jobs, so each job checks them first."""

import hashlib
from typing import Dict

from .places import Failure, Places


def check_inputs(places: Places, digests: Dict[str, str]) -> None:
    for name, expected in digests.items():
        digest = hashlib.sha256()
        with open(f"{places.inputs}/{name}", "rb") as stream:
            for chunk in iter(lambda: stream.read(1 << 20), b""):
                digest.update(chunk)
        if digest.hexdigest() != expected:
            raise Failure(f"the machine's copy of {name} is damaged; check the machine's disk")
