"""Scripts that stand before the compilers on PATH. They cache what is safe to cache, and note each call."""

import os
import shutil
from shlex import quote
from typing import List, NamedTuple, Optional

from .files import write_text
from .places import Places

_NAMES = ("cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc")

# With these, the object depends on files that the preprocessor does not show, or on the machine.
_NEVER_CACHED = (
    "*.[sS] *.sx *.i *.ii *assembler* *cpp-output @* *,@* -Wa,[!-]* -Wa,*,[!-]* -B* --prefix* *-specs* "
    "-wrapper -Xclang --config* -fplugin* -fpass-plugin* -fmodule* -fprofile-*use* -fauto-profile* "
    "-fbranch-probabilities -include-pch -[fg]record-command-line -frecord-gcc-switches *=native*"
)
# A project's own settings could make ccache take the wrong object.
_LOOSENING = (
    "BASEDIR COMPILERCHECK DEPEND DIRECT IGNOREHEADERS IGNOREOPTIONS NAMESPACE NOCPP2 NOHASHDIR PREFIX_CPP "
    "SLOPPINESS"
)

_SCRIPT = """#!/bin/sh
for real in {candidates}; do [ -x "$real" ] && break; done
cache= never=$CCACHE_DISABLE$GCC_EXEC_PREFIX$COMPILER_PATH native=
for word; do
  case $word in
    -c|-dc) cache={ccache} ;;
    -march=native|-mcpu=native) native={mark} never=1 ;;
    {never_cached}) never=1 ;;
  esac
done
# A compiler of the build's own making is not told apart by the image.
case $real in {root}/*|/tmp/*|[!/]*) never=1 ;; esac
if [ -n "$cache" ] && [ -z "$never" ]; then
  unset {loosening}
  CCACHE_DIR={state} CCACHE_CONFIGPATH={state}/ccache.conf "$cache" "$real" "$@"
else
  "$real" "$@" $native
fi
code=$?
printf '%s\\0' "$code" "$PWD" "$real" "$@" 2>/dev/null > {notes}/$$
exit $code
"""


class Call(NamedTuple):
    """One run of a compiler."""

    passed: bool
    folder: str
    compiler: str
    words: List[str]


def write_compilers(places: Places, path: str, ccache: Optional[str]) -> None:
    """They are there with the cache off too, so that builds see the same paths either way."""
    folders = path.rpartition(places.compilers + ":")[2].split(":")
    os.makedirs(places.compiles, exist_ok=True)
    for name in _NAMES:
        if shutil.which(name, path=":".join(folders)):
            script = _SCRIPT.format(
                candidates=" ".join(quote(os.path.join(folder, name)) for folder in folders),
                ccache=quote(ccache or ""),
                # The audit finds this record in a wheel. nvcc hands the flag on to one of the others.
                mark="" if name == "nvcc" else "-frecord-gcc-switches",
                never_cached="|".join(_NEVER_CACHED.split()),
                loosening=" ".join("CCACHE_" + name for name in _LOOSENING.split()),
                root=quote(places.root),
                state=quote(places.ccache),
                notes=quote(places.compiles),
            )
            write_text(os.path.join(places.compilers, name), script, 0o755)


def calls(places: Places) -> List[Call]:
    found = []
    for name in os.listdir(places.compiles) if os.path.isdir(places.compiles) else ():
        with open(os.path.join(places.compiles, name), "rb") as note:
            words = os.fsdecode(note.read()).split("\0")[:-1]
        if len(words) > 3:
            found.append(Call(words[0] == "0", words[1], words[2], words[3:]))
    return found
