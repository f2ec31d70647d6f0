"""After any edit, caches, stored results and shared wheels give the bytes of a build that has none of them.

FARM_EDITS and FARM_EDITS_SEED ask for a longer or another series.
"""

import copy
import json
import os
import random
import shutil
from collections import Counter

import pytest

from tests.rigs.cli import PROJECTS, Farm

pytestmark = pytest.mark.real

EDITS = int(os.environ.get("FARM_EDITS", "16"))
SEED = int(os.environ.get("FARM_EDITS_SEED", "0"))

FOLDERS = ["near", "far", "checks"]
FLAGS = ["-O2", "-g", "-g3", "-DEXTRA=1", "-DUNUSED", "-ffunction-sections", "-fno-common"]
REQUIREMENTS = [
    [],
    ["six==1.16.0"],
    ["six==1.17.0"],
    ["six==1.16.0; python_version < '3.13'", "six==1.17.0; python_version >= '3.13'"],
    ["six==1.17.0; python_version >= '3.12'"],
]

C = r"""
#include "value.h"
#if __has_include("option.h")
#include "option.h"
#endif
#ifndef OPTION
#define OPTION 0
#endif
#ifndef EXTRA
#define EXTRA 0
#endif
int plain(int x) {{ {space}return x + VALUE + OPTION + EXTRA + AVX + 2 * LTO + {number}; }}
"""
CXX = """
#include <value.h>
template <int N> int times(int x) {{ {space}return x * N; }}
int templated(int x) {{ return times<VALUE>(x) + {number}; }}
"""
EMBEDS = r"""__asm__(".data\n.inc" "lude \"table.inc\"\n.text");"""
BUILD = """
for file in plain.c embeds.c table.S templated.cc; do
  gcc -fPIC $FLAGS -DAVX=${FARM_AVX:-0} -DLTO=${FARM_LTO:-0} -c $file -o $file.o
done
gcc -shared -Wl,-z,noexecstack *.o -o library.so
ls "$VIRTUAL_ENV"/lib/python3*/site-packages | sed -n '/^six-/p' > requirements.txt
python make_wheel.py --tag py3-none-linux_x86_64 --add library.so requirements.txt
"""


class Project:
    def __init__(self, chance):
        self.chance = chance
        self.state = {
            "files": {"last/value.h": "#define VALUE 1\n", "last/table.inc": ".long 1\n", "checks/note": ""},
            "sources": {"plain.c": ("", 0), "templated.cc": ("", 0)},
            "path": list(FOLDERS),
            "flags": ["-g"],
            "pythons": ["3.12", "3.13"],
            "values": {},
            "axis": [],
            "requires": [],
            "test_files": [],
            "share": True,
        }
        self.earlier = []

    def edit(self, kind):
        self.earlier.append(copy.deepcopy(self.state))
        getattr(self, f"edit_{kind}")(self.state, self.chance)

    def _put_or_remove(self, name, text, folders):
        path = f"{self.chance.choice(folders)}/{name}"
        if path in self.state["files"] and not path.startswith("last/") and self.chance.random() < 0.4:
            del self.state["files"][path]
        else:
            self.state["files"][path] = text

    def edit_header(self, state, chance):
        self._put_or_remove("value.h", f"#define VALUE {chance.randint(1, 9)}\n", [*FOLDERS, "last"])

    def edit_optional_header(self, state, chance):
        self._put_or_remove("option.h", f"#define OPTION {chance.randint(1, 9)}\n", FOLDERS)

    def edit_assembler_input(self, state, chance):
        self._put_or_remove("table.inc", f".long {chance.randint(2, 9)}\n", [*FOLDERS, "last"])

    def edit_code(self, state, chance):
        name = chance.choice(list(state["sources"]))
        state["sources"][name] = state["sources"][name][0], chance.randint(0, 9)

    def edit_spacing(self, state, chance):
        name = chance.choice(list(state["sources"]))
        state["sources"][name] = chance.choice(["", " ", "  ", "/* why */"]), state["sources"][name][1]

    def edit_search_path(self, state, chance):
        state["path"] = chance.sample(FOLDERS, chance.randint(1, 3))

    def edit_flag(self, state, chance):
        state["flags"] = sorted(set(state["flags"]) ^ {chance.choice(FLAGS)})

    def edit_pythons(self, state, chance):
        state["pythons"] = chance.sample(["3.11", "3.12", "3.13"], chance.randint(1, 2))

    def edit_axes(self, state, chance):
        state["axis"] = chance.choice([[], [], ["1"], ["2"]])
        state["values"] = {python: chance.choice(["avx", "lto"]) for python in state["pythons"]}
        if state["axis"] or chance.random() < 0.3:
            state["values"] = {}

    def edit_requirements(self, state, chance):
        state["requires"] = chance.choice(REQUIREMENTS)

    def edit_test_files(self, state, chance):
        state["test_files"] = chance.choice([[], ["checks"], ["checks"]])
        state["files"]["checks/note"] = str(chance.random())

    def edit_sharing(self, state, chance):
        state["share"] = chance.random() < 0.7

    def edit_undo(self, state, chance):
        self.state = copy.deepcopy(chance.choice(self.earlier[-8:]))

    def write(self, farm, share):
        state = self.state
        shutil.rmtree(farm.project / "src", ignore_errors=True)
        shutil.copytree(PROJECTS / "tiny", farm.project / "src")
        files = state["files"] | {"embeds.c": EMBEDS, "table.S": '.data\n.include "table.inc"\n'}
        for (name, (space, number)), text in zip(state["sources"].items(), (C, CXX), strict=True):
            files[name] = text.format(space=space, number=number)
        for name, text in files.items():
            farm.write(f"src/{name}", text)
        flags = " ".join([*state["flags"], *(f"-I{folder}" for folder in (*state["path"], "last"))])
        values = [
            f'{{python = "{p}", {v} = "1"}}' for p, v in state["values"].items() if p in state["pythons"]
        ]
        farm.write(
            "release.toml",
            f"""
            source.path = "src"
            matrix.python = {json.dumps(state["pythons"])}
            matrix.include = [{", ".join(values)}]
            {f"matrix.avx = {json.dumps(state['axis'])}" if state["axis"] else ""}
            test.files = {json.dumps(state["test_files"])}
            [build]
            recipe = "script"
            run = {json.dumps(BUILD)}
            repair = false
            requires = {json.dumps(state["requires"])}
            env = {{ FLAGS = "{flags}" }}
            share_wheels = {json.dumps(share and state["share"])}
            """,
        )


KINDS = [name.removeprefix("edit_") for name in vars(Project) if name.startswith("edit_")]


def kinds_of_edit(chance):
    """Each round has every kind once, so that no kind is left to luck."""
    while True:
        yield from chance.sample(KINDS, len(KINDS))


@pytest.mark.timeout(60 * EDITS)
@pytest.mark.parametrize("edits", [4, pytest.param(EDITS, marks=pytest.mark.long)])
def test_a_warm_build_has_the_bytes_of_a_cold_one_after_every_edit(tmp_path, edits):
    chance = random.Random(SEED)
    warm, cold = (Farm(tmp_path / name).sandbox("bubblewrap") for name in ("warm", "cold"))
    project, saved = Project(chance), Counter()
    project.write(warm, share=True)
    warm.submit()
    for number, kind in zip(range(edits), kinds_of_edit(chance), strict=False):
        project.edit(kind)
        project.write(warm, share=True)
        project.write(cold, share=False)
        building = cold.start("submit", "--json", "--no-cache")
        try:
            run = warm.submit()
        finally:
            plain = cold.wait(building)
        assert run.digests == plain.digests, f"edit {number} ({kind}) of seed {SEED}: {project.state}"
        for cell in run.cells.values():
            saved.update(hits=cell["cache"]["hits"], reused=cell["reused"], shared=bool(cell["shared_from"]))
    print(dict(saved))
    assert all(saved[shortcut] for shortcut in ("hits", "reused", "shared")), saved
