"""Turn an installed conda prefix into one that builds portable wheels."""

import json
from pathlib import Path
from typing import Any

from farm.images.conda.cxx_runtime import share_the_runtime
from farm.images.conda.layout import CUDA, TOOLCHAIN
from farm.images.conda.settle import edit_text, python_libraries, remove, replace_file
from farm.runner.places import Places
from farm.runner.protocol import OWNERS

_UNWANTED = (
    # The installer's own notes name folders of the host.
    "conda-meta",
    "CACHEDIR.TAG",
    "etc/conda",
    "home",
    "man",
    "share/doc",
    "share/gir-1.0",
    "share/info",
    "share/locale",
    "share/man",
    "share/cmake-*/Help",
    "bin/ccmake",
    "lib/jvm/lib/src.zip",
    "lib/jvm/lib/server/classes_*.jsa",
    "*/sysroot/usr/lib64/locale/locale-archive.tmpl",
    "compiler_compat",
)

# One set of flags for every version lets ccache share objects between Pythons.
_SYSCONFIG = """
build_time_vars.update(
    CC="gcc",
    CXX="g++",
    LINKCC="gcc",
    AR="ar",
    CFLAGS="-fno-strict-overflow -fwrapv -DNDEBUG -O2 -Wall -fPIC",
    CPPFLAGS="",
    LDFLAGS="",
    LDSHARED="gcc -pthread -shared",
    BLDSHARED="gcc -pthread -shared",
    LDCXXSHARED="g++ -pthread -shared",
)
"""

# The package's own wrapper splits arguments at spaces, and wants to write inside the image.
_BAZEL = """#!/bin/sh
export JAVA_HOME={prefix}/lib/jvm
[ "$*" = --version ] && exec {prefix}/bin/bazel-real --version
{preparation}exec {prefix}/bin/bazel-real {install_base} "$@"
"""

# Other versions touch or lock their install base, so they get a writable copy.
_READ_ONLY_BAZELS = ("6.", "7.")
_COPY_INSTALL_BASE = """if [ ! -d {copy} ]; then
  cp -a {base} {copy}.$$ && mv -T {copy}.$$ {copy} || [ -d {copy} ] || exit
fi
"""
_WAYS_TO_FIND_IT = (
    "bin/idle3*",
    "bin/pydoc*",
    "bin/python",
    "bin/python3",
    "bin/python3-config",
    "bin/python3.*",
    "include/python3.*",
    "lib/libpython3*.so",
    "lib/libpython3*.a",
    "lib/pkgconfig/python-3.*.pc",
    "lib/pkgconfig/python3*.pc",
    "lib/python3.*/config-3.*",
)

# Bazel's actions are shared between Pythons, so they must all get the same one. They lack the variable, and
# the runner removes the file before it starts Bazel.
_PYTHON = """#!/bin/sh
[ -n "$VIRTUAL_ENV" ] || {{ [ -f {note} ] && read -r VIRTUAL_ENV < {note}; }}
[ -n "$VIRTUAL_ENV" ] && [ -x "$VIRTUAL_ENV/bin/python" ] && exec "$VIRTUAL_ENV/bin/python" "$@"
exec {own} "$@"
"""


def adapt(folder: Path, prefix: str) -> None:
    records = [json.loads(path.read_bytes()) for path in sorted(folder.glob("conda-meta/*.json"))]
    remove(folder, _UNWANTED)
    _note_owners(folder, records)
    for data in python_libraries(folder, "_sysconfigdata*.py"):
        replace_file(data, data.read_text(encoding="utf-8") + _SYSCONFIG)
    if prefix == TOOLCHAIN:
        for sysroot in (record for record in records if record["name"].startswith("sysroot_")):
            share_the_runtime(folder, glibc_minor=int(sysroot["version"].split(".")[1]))
        _adapt_specs(folder)
        _wrap_bazel(folder)
    else:
        # The linker must take the toolchain's, also where a build names this prefix's libraries.
        remove(folder, ("lib/libstdc++.so", "lib/libgcc_s.so"))
    if prefix == CUDA:
        _lay_out_as_nvidia_does(folder)


def _note_owners(folder: Path, records: list[dict[str, Any]]) -> None:
    """So that a wheel's bill can name the package of each library that repair copies."""
    files = ((file, record["name"]) for record in records for file in record["files"])
    replace_file(
        folder / OWNERS, json.dumps({file: name for file, name in files if ".so" in file}, sort_keys=True)
    )


def _adapt_specs(folder: Path) -> None:
    for specs in list(folder.glob("lib/gcc/*/*/*specs")):
        edit_text(specs, rf"-rpath {TOOLCHAIN}/lib\b", "")
        # For -static-libstdc++: hidden, that copy cannot clash with another in the same process.
        edit_text(specs, r"%\(linker\) ", "%(linker) --exclude-libs libstdc++.a ")
        # The audit then finds such code in a wheel, whichever build system asked for it.
        # With -flto the link sees only what `native` stood for, which always says whether there is LWP.
        native = "march=native|mcpu=native|mlwp|mno-lwp"
        edit_text(specs, r"(\*self_spec:\n)", rf"\1%{{{native}:-frecord-gcc-switches}} ")


def _wrap_bazel(folder: Path) -> None:
    """The helper programs that Bazel would unpack do not run, so it gets the package's install base."""
    for label in folder.glob("share/bazel/install/*/build-label.txt"):
        base = f"{TOOLCHAIN}/share/bazel/install/{label.parent.name}"
        preparation = ""
        if not label.read_text(encoding="utf-8").startswith(_READ_ONLY_BAZELS):
            copy = f"/tmp/bazel-install-{label.parent.name}"
            base, preparation = copy, _COPY_INSTALL_BASE.format(base=base, copy=copy)
        script = _BAZEL.format(
            prefix=TOOLCHAIN, preparation=preparation, install_base=f"--install_base={base}"
        )
        replace_file(folder / "bin/bazel", script, 0o755)


def _lay_out_as_nvidia_does(folder: Path) -> None:
    """Put every header in `include` and every library in `lib64`, cuDNN's too."""
    for target in folder.glob("targets/*-linux"):
        for name, source in (("include", "include"), ("lib64", "lib")):
            if not (folder / name).exists():
                (folder / name).symlink_to(f"targets/{target.name}/{source}")
            for path in list((folder / source).iterdir()):
                link = target / source / path.name
                if path.name.startswith(("cu", "nccl", "libcu", "libnccl")) and not link.exists():
                    link.symlink_to(f"../../../{source}/{path.name}")
        for path in (target / "include").iterdir():
            if not (link := folder / "include" / path.name).exists():
                link.symlink_to(f"../targets/{target.name}/include/{path.name}")


def hide_python(folder: Path) -> None:
    """Hide the toolchain's own Python. `python3` there, and in /usr/bin, becomes the cell's."""
    if not (folder / "bin/python3").exists():
        return
    # It finds its libraries one folder up.
    own = "libexec/tools-python"
    (folder / "libexec").mkdir(exist_ok=True)
    (folder / "bin/python3").resolve().rename(folder / own)
    remove(folder, _WAYS_TO_FIND_IT)
    for program in sorted((folder / "bin").iterdir()):
        if not program.is_symlink() and program.is_file() and _is_script(program):
            edit_text(program, rf"{TOOLCHAIN}/bin/python[\d.]*(?![\w-])", f"{TOOLCHAIN}/{own}")
    script = _PYTHON.format(note=Places().venv_note, own=f"{TOOLCHAIN}/{own}")
    for name in ("python", "python3"):
        replace_file(folder / "bin" / name, script, 0o755)


def _is_script(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(2) == b"#!"
