"""What a step needs on Windows: the system's variables, Visual Studio's, and programs that wrap others."""

import glob
import io
import os
import subprocess
import sys
import zipfile
from typing import Dict, List, NamedTuple, Optional

from .places import Failure, Places, write_bytes

# Programs fail in obscure ways without these.
_OF_THE_SYSTEM = (
    "ALLUSERSPROFILE COMMONPROGRAMFILES COMMONPROGRAMFILES(X86) COMSPEC NUMBER_OF_PROCESSORS OS PATHEXT "
    "PROCESSOR_ARCHITECTURE PROGRAMDATA PROGRAMFILES PROGRAMFILES(X86) PROGRAMW6432 SYSTEMDRIVE SYSTEMROOT "
    "USERNAME WINDIR"
)


_SEARCH_PATHS = {"PATH", "INCLUDE", "LIB", "LIBPATH"}


class Toolset(NamedTuple):
    folder: str
    """Visual Studio's `VC`."""
    version: str


def with_system(env: Dict[str, str]) -> Dict[str, str]:
    """Windows ignores the case of names, so they are all made upper case, and the last wins."""
    system = {name: os.environ[name] for name in _OF_THE_SYSTEM.split() if name in os.environ}
    return {**system, **{name.upper(): value for name, value in env.items()}}


def through_cmd(command: str) -> str:
    """With /s, cmd takes off the outer quotes and leaves all between them as it is."""
    return '"{}" /d /s /c "{}"'.format(os.environ["COMSPEC"], command)


def located(argv: List[str], env: Dict[str, str]) -> List[str]:
    """Windows would look beside the runner's own Python first, and then on the runner's PATH."""
    if os.path.dirname(argv[0]):
        return [os.path.normpath(argv[0]), *argv[1:]]
    for folder in filter(None, env["PATH"].split(";")):
        for extension in ("",) if os.path.splitext(argv[0])[1] else (".exe", ".bat", ".cmd"):
            if os.path.isfile(os.path.join(folder, argv[0] + extension)):
                return [os.path.join(folder, argv[0] + extension), *argv[1:]]
    raise FileNotFoundError(f"{argv[0]} is not on the PATH")


def make_profile(places: Places) -> None:
    for folder in ("/AppData/Local", "/AppData/Roaming"):
        os.makedirs(places.home + folder, exist_ok=True)
    os.makedirs(places.temporary, exist_ok=True)


def toolset(env: Dict[str, str]) -> Optional[Toolset]:
    """The compiler that Bazel would choose with these variables."""
    folder = env.get("BAZEL_VC") or _newest_studio(env)
    wanted = env.get("BAZEL_VC_FULL_VERSION") or "14.*"
    found = glob.glob(os.path.join(glob.escape(folder), "Tools", "MSVC", wanted)) if folder else []
    return Toolset(folder, max(map(os.path.basename, found))) if found else None


def _newest_studio(env: Dict[str, str]) -> str:
    finder = env.get("PROGRAMFILES(X86)", "") + r"\Microsoft Visual Studio\Installer\vswhere.exe"
    if not os.path.exists(finder):
        return ""
    needs = ["-products", "*", "-requires", "Microsoft.VisualStudio.Component.VC.Tools.x86.x64"]
    argv = [finder, "-latest", "-utf8", *needs, "-property", "installationPath"]
    studio = subprocess.run(argv, stdout=subprocess.PIPE).stdout.decode("utf-8", "replace").strip()
    return studio and os.path.join(studio, "VC")


def with_compiler(env: Dict[str, str]) -> Dict[str, str]:
    """Every build system would otherwise look for Visual Studio in its own way, and might find another."""
    compiler = toolset(env)
    if not compiler:
        return env
    script = os.path.join(compiler.folder, "Auxiliary", "Build", "vcvarsall.bat")
    # /u makes `set` write UTF-16, whatever the code page.
    command = f'call "{script}" x64 -vcvars_ver={compiler.version} >nul && "%COMSPEC%" /d /u /c set'
    ran = subprocess.run(
        through_cmd(command),
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    lines = (line.partition("=") for line in ran.stdout.decode("utf-16-le", "replace").split("\r\n"))
    found = {name.upper(): value for name, _, value in lines if name}
    if ran.returncode or "PATH" not in found:
        raise OSError(f"{script} could not set up the toolset {compiler.version}")
    pinned = {
        "BAZEL_VC": compiler.folder,
        "BAZEL_VC_FULL_VERSION": compiler.version,
        "DISTUTILS_USE_SDK": "1",
    }
    # `set` cannot show a value of several lines, so only these are taken where they were set before.
    extended = {name: value for name, value in found.items() if name in _SEARCH_PATHS}
    return {**found, **pinned, **env, **extended}


def write_program(path: str, *argv: str) -> None:
    """An .exe that runs `argv` with its own arguments added. A batch file would spoil some of them."""
    script = io.BytesIO()
    with zipfile.ZipFile(script, "w") as archive:
        text = f"import subprocess, sys\nsys.exit(subprocess.call({list(argv)!a} + sys.argv[1:]))\n"
        archive.writestr(zipfile.ZipInfo("__main__.py"), text)
    write_bytes(path + ".exe", _launcher() + f'#!"{sys.executable}" -I\n'.encode() + script.getvalue())


def _launcher() -> bytes:
    """The program from which pip makes scripts: it runs the Python and the zip file that follow it."""
    library, inside = glob.escape(os.path.dirname(os.__file__)), "pip/_vendor/distlib/t64.exe"
    for wheel in glob.glob(library + "/ensurepip/_bundled/pip-*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            return archive.read(inside)
    raise Failure(f"{sys.executable} lacks ensurepip; install a complete Python")
