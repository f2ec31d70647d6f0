"""Keep the Python that runs the toolchain's own programs out of a build's sight."""

from pathlib import Path

from farm.images.conda.layer_files import edit_text, remove, replace_file
from farm.images.conda.layout import TOOLCHAIN
from farm.runner.places import Places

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


def hide_python(folder: Path) -> None:
    """`python3` in the toolchain, and so in /usr/bin, becomes the cell's."""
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
