"""Find Microsoft's compiler, and the variables that it needs."""

import glob
import os
import subprocess
from typing import Dict, NamedTuple, Optional

from ..places import Places
from ..protocol import Job, Server
from .environment import through_cmd

_SEARCH_PATHS = {"PATH", "INCLUDE", "LIB", "LIBPATH"}


class Toolset(NamedTuple):
    folder: str
    """Visual Studio's `VC`."""
    version: str


def set_up(places: Places, job: Job, server: Optional[Server], read_only: bool) -> Dict[str, str]:
    """Only Bazel has a cache here."""
    return {}


def ccache_counts(places: Places, job: Job, env: Dict[str, str]) -> Dict[str, int]:
    return {}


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
