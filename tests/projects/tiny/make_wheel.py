"""Write a wheel with no build backend, so that a cell takes well under a second. Options spoil it."""

import argparse
import base64
import hashlib
import os
import sys
import zipfile
from pathlib import Path

own = "cp{}{}".format(*sys.version_info[:2])
parser = argparse.ArgumentParser()
parser.add_argument("--tag", default=f"{own}-{own}-linux_x86_64")
parser.add_argument("--inner-tag", help="what WHEEL says, if not the same")
parser.add_argument("--text", default="hello", help="the value of tiny.TEXT")
parser.add_argument("--metadata", default="", help="a further line for METADATA")
parser.add_argument("--add", nargs="*", default=[], help="further files")
parser.add_argument("--wrong-record", action="store_true")
options = parser.parse_args()

files = {
    "tiny.py": f"TEXT = {options.text!r}\n".encode(),
    **{name: Path(name).read_bytes() for name in options.add},
    "tiny-1.0.dist-info/METADATA": (
        f"Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n{options.metadata}\n"
    ).encode(),
    "tiny-1.0.dist-info/WHEEL": (
        f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {options.inner_tag or options.tag}\n"
    ).encode(),
}
record = "tiny-1.0.dist-info/RECORD,,\n"
for name, content in files.items():
    digest = hashlib.sha256(content + b"!" * options.wrong_record).digest()
    record += f"{name},sha256={base64.urlsafe_b64encode(digest).decode().rstrip('=')},{len(content)}\n"
with zipfile.ZipFile(
    Path(os.environ["FARM_OUT"], f"tiny-1.0-{options.tag}.whl"), "w", zipfile.ZIP_DEFLATED
) as out:
    for name, content in {**files, "tiny-1.0.dist-info/RECORD": record}.items():
        out.writestr(name, content)
