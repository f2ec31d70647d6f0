"""An extension that needs a DLL which is not in the wheel. MinGW builds it, since Wine has no MSVC."""

import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class WithMingw(build_ext):
    def run(self):
        target = Path(self.get_ext_fullpath("native._native"))
        target.parent.mkdir(parents=True, exist_ok=True)
        gcc = ["gcc", "-shared", "-O1", "-s", "-Wl,--no-insert-timestamp,--disable-auto-image-base"]
        subprocess.run([*gcc, "helper.c", "-o", "helper.dll"], check=True)
        python = Path(sys.base_prefix, "python{}{}.dll".format(*sys.version_info))
        sources = [Path("native.c").absolute(), "helper.dll", python, f"-I{sys.base_prefix}/include"]
        subprocess.run([*gcc, *sources, "-o", target], check=True)


setup(
    packages=["native"],
    ext_modules=[Extension("native._native", ["native.c"])],
    cmdclass={"build_ext": WithMingw},
)
