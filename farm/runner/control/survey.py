"""What a machine's toolchain really is, where no image vouches for it."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from typing import Dict, List, Mapping, Optional

from ..system import control, environment

# These decide the bytes of what is cached, so they are looked for whether or not a definition names them.
_COMPILERS = ("gcc", "clang", "ld", "nvcc")
_VERSION = r"(\d+(?:\.\d+)+)"


class Survey:
    def __init__(self, env: Dict[str, str], tools: List[str]) -> None:
        self._env = environment.with_system(env)
        self._digest = hashlib.sha256()
        self._toolkit = self._env.get("CUDA_PATH") or self._env.get("CUDA_HOME")
        found = {tool: self._version(tool) for tool in sorted({*_COMPILERS, *tools} - {"msvc", "cudnn"})}
        system = control.system_versions(self._env, self._digest.update)
        found.update(cuda=self._cuda(found.pop("nvcc")), cudnn=self._cudnn(), **system)
        self.versions = {name: version for name, version in sorted(found.items()) if version}
        self._digest.update(repr(self.versions).encode())
        self.digest = self._digest.hexdigest()
        """It leaves Python out, so that Pythons share a cache."""
        self.versions["python"] = "{}.{}.{}".format(*sys.version_info[:3])

    def differences(self, wanted: Mapping[str, str]) -> List[str]:
        return [
            f"{name} is {self.versions.get(name, 'missing')}, not {version}"
            for name, version in sorted(wanted.items())
            if not (self.versions.get(name, "") + ".").startswith(version + ".")
        ]

    def _version(self, tool: str, folder: str = "") -> Optional[str]:
        program = shutil.which(tool, path=folder or self._env["PATH"])
        if not program:
            return None
        if tool in _COMPILERS:
            # A distribution's update of a compiler may keep its version.
            with open(program, "rb") as stream:
                self._digest.update(hashlib.sha256(stream.read()).digest())
        pattern = "release " + _VERSION if tool == "nvcc" else _VERSION
        found = re.search(pattern, self._output(program, "--help" if tool == "delvewheel" else "--version"))
        if not found and tool == "bazel":
            found = re.search("Build label: " + _VERSION, self._output(program, "--batch", "version"))
        return found.group(1) if found else "unknown"

    def _output(self, *argv: str) -> str:
        with suppress(OSError, subprocess.TimeoutExpired):
            ran = subprocess.run(
                argv, env=self._env, input=b"", stdout=subprocess.PIPE, stderr=subprocess.PIPE, timeout=300
            )
            # What is in brackets is the packager's version.
            return re.sub(r"\(.*?\)", "", ran.stdout.decode("utf-8", "replace")) if not ran.returncode else ""
        return ""

    def _cuda(self, on_path: Optional[str]) -> Optional[str]:
        """Build systems follow either the PATH or CUDA_PATH, so the two must agree."""
        named = self._version("nvcc", os.path.join(self._toolkit, "bin")) if self._toolkit else None
        if on_path and named and on_path != named:
            return f"{on_path} on PATH but {named} in CUDA_PATH"
        return on_path or named

    def _cudnn(self) -> Optional[str]:
        folders = [self._toolkit + "/include"] if self._toolkit else []
        for folder in folders + control.HEADER_FOLDERS:
            for name in ("cudnn_version.h", "cudnn.h"):
                with suppress(OSError), open(os.path.join(folder, name), errors="replace") as header:
                    return ".".join(
                        re.findall(r"define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL)\s+(\d+)", header.read())
                    )
        return None
