"""`prepare VENV [PATH...]`: unpack the source, and make an environment with the job's requirements.

The paths are those of the source that tests want beside them.
"""

import glob
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from contextlib import suppress
from typing import List

from .files import write_text
from .places import WINDOWS, Failure, Places
from .wrappers import write_program, write_script


def main(places: Places, arguments: List[str]) -> int:
    job = places.read("job")
    venv, *test_files = arguments
    if job["source"]:
        _unpack(places.source_archive(job["source"]), places.source)
    for path in sorted(test_files):
        _copy(os.path.join(places.source, path), os.path.join(places.tests, path))
    python = _make_venv(venv)
    os.makedirs(places.requirements, exist_ok=True)
    wheels = [places.requirement(pin) for pin in job["requirements"]]
    for wheel in wheels:
        lend = shutil.copyfile if WINDOWS else os.symlink
        lend(wheel, os.path.join(places.requirements, os.path.basename(wheel)))
    if WINDOWS:
        _lend_pip_wheel(venv, python, wheels.pop(wheels.index(_pip_among(wheels))))
    wheels += [os.path.join(places.under_test, name) for name in sorted(job["wheels"])]
    if wheels and subprocess.call([*_installer(python, wheels), "--no-index", "--no-deps", *wheels]):
        raise Failure("the wheels could not be installed")
    if not WINDOWS:
        _lend_pip(venv, python)
        _show_python(places, venv)
    return 0


def _unpack(archive: str, folder: str) -> None:
    with tarfile.open(archive) as tar:
        for entry in tar if WINDOWS else ():
            # The controller refuses these too. A drive would lead out of the folder.
            if ":" in entry.name + entry.linkname:
                raise Failure(f"the source's {entry.name!r} has a colon, which Windows does not allow")
        # The controller made this archive, and newer Pythons would refuse some of its links.
        tar.extraction_filter = lambda member, path: member
        tar.chown = lambda *_, **__: None  # type: ignore[method-assign]
        tar.extractall(folder)


def _copy(source: str, target: str) -> None:
    if os.path.lexists(target):
        return
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if os.path.isdir(source):
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copy2(source, target)


def _make_venv(folder: str) -> str:
    import venv

    venv.EnvBuilder(symlinks=not WINDOWS).create(folder)
    return os.path.normpath(folder + ("/Scripts/python.exe" if WINDOWS else "/bin/python"))


def _installer(python: str, wheels: List[str]) -> List[str]:
    install = ["install", "--quiet", "--no-compile"]
    if WINDOWS:
        return [python, "-m", "pip", *install]
    uv = shutil.which("uv")
    if uv:
        return [uv, "pip", "install", "--quiet", "--no-config", "--no-cache", "--python", python]
    # An image without uv gets pip among its requirements, and pip can run from its own wheel.
    return [python, _pip_among(wheels) + "/pip", *install]


def _pip_among(wheels: List[str]) -> str:
    return next(wheel for wheel in wheels if os.path.basename(wheel).startswith("pip-"))


def _lend_pip_wheel(venv: str, python: str, wheel: str) -> None:
    """Windows is slow to make files, and pip has hundreds."""

    write_text(venv + "/Lib/site-packages/pip.pth", wheel + "\n")
    write_program(venv + "/Scripts/pip", python, "-m", "pip")


def _lend_pip(venv: str, python: str) -> None:
    """Users' commands expect pip. A link to the image's is much quicker than installing it."""
    pip = os.path.join(sysconfig.get_path("purelib"), "pip")
    site_packages = glob.glob(venv + "/lib/python*/site-packages")[0]
    if os.path.isdir(pip) and not os.path.exists(site_packages + "/pip"):
        os.symlink(pip, site_packages + "/pip")
        for name in ("pip", "pip3"):
            write_script(f"{venv}/bin/{name}", python, "-m", "pip")


def _show_python(places: Places, venv: str) -> None:
    """Answer with the cell's Python wherever a build may ask for one, so that it finds no other."""
    write_text(places.venv_note, venv + "\n")
    version = "{}.{}".format(*sys.version_info[:2])
    config = f"{os.path.dirname(os.path.realpath(sys.executable))}/python{version}-config"
    for name in ("", "3", version) if os.path.exists(config) else ():
        write_script(f"{venv}/bin/python{name}-config", config)
    # These go by the venv and not by the Python's own folder, which describes other libraries too.
    described = (
        f"Name: Python\nDescription: Python\nVersion: {version}\nCflags: -I{sysconfig.get_path('include')}\n"
    )
    library = "Libs: -L{} -lpython{}\n".format(*sysconfig.get_config_vars("LIBDIR", "LDVERSION"))
    for name in ("python3", "python-" + version):
        write_text(f"{venv}/lib/pkgconfig/{name}.pc", described)
        write_text(f"{venv}/lib/pkgconfig/{name}-embed.pc", described + library)
    # CMake's older modules look for these two under a prefix.
    links = {
        f"{venv}/include/{os.path.basename(sysconfig.get_path('include'))}": sysconfig.get_path("include")
    }
    for path in glob.glob(glob.escape(sysconfig.get_config_var("LIBDIR")) + f"/libpython{version}*.so"):
        links[f"{venv}/lib/{os.path.basename(path)}"] = path
    for link, target in links.items():
        with suppress(OSError):
            os.rmdir(link)
        with suppress(OSError):
            os.symlink(target, link)
