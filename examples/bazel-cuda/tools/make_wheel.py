"""Pack files as the wheel of `demo`. Usage: make_wheel.py PYTHON_VERSION WHEEL FILE..."""

import base64
import hashlib
import sys
import zipfile
from pathlib import Path


def record_line(name, data):
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"


def main(wanted, output, *paths):
    major, minor = sys.version_info[:2]
    if wanted != f"{major}.{minor}":
        sys.exit(f"--define=python={wanted} does not match the python on PATH, which is {major}.{minor}.")
    _, version, tag = Path(output).stem.split("-", 2)
    info = f"demo-{version}.dist-info"
    files = {f"demo/{Path(path).name}": Path(path).read_bytes() for path in paths}
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: demo\nVersion: {version}\n".encode()
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    record = "".join(record_line(name, data) for name, data in files.items()) + f"{info}/RECORD,,\n"
    files[f"{info}/RECORD"] = record.encode()
    with zipfile.ZipFile(output, "w") as wheel:
        for name, data in files.items():
            # A bare ZipInfo has a fixed date, so the same files always give the same wheel.
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o100644 << 16
            wheel.writestr(member, data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main(*sys.argv[1:])
