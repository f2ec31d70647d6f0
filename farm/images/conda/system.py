"""The small layer of links and settings that makes the prefixes a working Linux system."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from farm.errors import InputError
from farm.images.conda.layout import CUDA, TOOLCHAIN

_FILES = {
    "etc/passwd": "root:x:0:0:root:/tmp:/bin/bash\nnobody:x:65534:65534:nobody:/tmp:/bin/bash\n",
    "etc/group": "root:x:0:\nnobody:x:65534:\n",
    "etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "etc/resolv.conf": "",
    "etc/os-release": 'NAME="wheelfarm"\nID=wheelfarm\n',
}


def write_system(root: Path, layers: Mapping[str, Path]) -> None:
    """Write the layer into `root`. `layers` leads from each prefix to its assembled folder."""
    toolchain = layers[TOOLCHAIN]
    found = next(toolchain.glob("*-conda-linux-gnu/sysroot"), None)
    if found is None or not (toolchain / "bin/bash").exists():
        raise InputError("The image has no bash or no C library.", 'Add extends = "linux" to its definition.')
    sysroot = found.relative_to(toolchain).as_posix()

    def listed(prefix: str, inside: str, pattern: str = "*") -> list[str]:
        paths = (layers[prefix] / inside).glob(pattern) if prefix in layers else ()
        return sorted(f"{prefix}/{inside}/{path.name}" for path in paths)

    for folder in (*layers, "/usr/local/bin"):
        (root / folder.lstrip("/")).mkdir(parents=True)
    for name, text in _FILES.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(text.encode())
    for folder in ("bin", "usr/bin"):
        _link(root / folder / "sh", f"{TOOLCHAIN}/bin/bash")
        _link_all(root / folder, listed(TOOLCHAIN, "bin") + listed(TOOLCHAIN, f"{sysroot}/usr/bin"))
    _link_all(root / "lib", listed(TOOLCHAIN, f"{sysroot}/lib64", "ld-linux-aarch64*"))
    _link_all(root / "lib64", listed(TOOLCHAIN, f"{sysroot}/lib64", "*.so.*"))
    # Nothing that is built here has a run path, so programs and auditwheel look for libraries in this folder.
    libraries = listed(TOOLCHAIN, "lib", "*.so*") + listed(CUDA, "lib64", "*.so*")
    _link_all(root / "usr/lib64", (path for path in libraries if "/libpython" not in path))
    _link(root / "usr/lib64/gconv", f"{TOOLCHAIN}/{sysroot}/usr/lib64/gconv")
    _link(root / "usr/lib/locale", f"{TOOLCHAIN}/{sysroot}/usr/lib64/locale")
    _link(root / "usr/include", f"{TOOLCHAIN}/{sysroot}/usr/include")
    _link(root / "usr/share/zoneinfo", f"{TOOLCHAIN}/share/zoneinfo")
    _link(root / "etc/ssl/certs/ca-certificates.crt", f"{TOOLCHAIN}/ssl/cacert.pem")
    _link(root / "var/tmp", "/tmp")


def _link(path: Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.path.lexists(path):
        path.symlink_to(target)


def _link_all(folder: Path, targets: Iterable[str]) -> None:
    for target in targets:
        _link(folder / target.rpartition("/")[2], target)
