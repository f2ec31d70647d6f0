"""Turn an installed conda prefix into one that builds portable wheels.

Files here are hard links into the package cache, so they are replaced and never edited.
"""

import re
from pathlib import Path

from farm.files import remove_tree
from farm.images.debug_sections import without_debug_sections
from farm.images.layout import CUDA, TOOLCHAIN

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


def adapt(folder: Path, prefix: str) -> None:
    for pattern in _UNWANTED:
        for path in list(folder.glob(pattern)):
            if path.is_dir() and not path.is_symlink():
                remove_tree(path)
            else:
                path.unlink()
    _link_cxx_library_statically(folder)
    for data in python_libraries(folder, "_sysconfigdata*.py"):
        _replace(data, data.read_text(encoding="utf-8") + _SYSCONFIG)
    if prefix == TOOLCHAIN:
        _drop_run_path(folder)
        _wrap_bazel(folder)
    elif prefix == CUDA:
        _lay_out_as_nvidia_does(folder)


def python_libraries(folder: Path, pattern: str) -> list[Path]:
    """What matches in the standard library, leaving out conda's second name for it, `python3.1`."""
    libraries = [path for path in folder.glob("lib/python3.*") if not path.is_symlink()]
    return sorted(path for library in libraries for path in library.glob(pattern))


def _replace(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    path.unlink()
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)


def _link_cxx_library_statically(folder: Path) -> None:
    """This libstdc++ is newer than manylinux allows a wheel to need, so each extension carries its own."""
    for pattern in ("lib", "lib/gcc/*/*", "*-conda-linux-gnu/lib*"):
        for path in list(folder.glob(f"{pattern}/libstdc++.so")):
            _replace(path, "INPUT(-l:libstdc++.a)\n")
    # Its debugging information would add 7 MB to each of them.
    for archive in list(folder.glob("lib/gcc/*/*/libstdc++.a")):
        _replace(archive, without_debug_sections(archive.read_bytes()))


def _drop_run_path(folder: Path) -> None:
    for specs in folder.glob("lib/gcc/*/*/*specs"):
        text = re.sub(rf"-rpath {TOOLCHAIN}/lib\b", "", specs.read_text(encoding="utf-8"))
        # Hidden, the static library cannot clash with another libstdc++ in the same process.
        _replace(specs, text.replace("%(linker) ", "%(linker) --exclude-libs libstdc++.a "))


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
        _replace(folder / "bin/bazel", script, 0o755)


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
