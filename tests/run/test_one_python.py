"""However a build looks for Python, it finds its cell's."""

import pytest

from tests.rigs.tiers import long_but
from tests.rigs.tiny import MAKE, script

pytestmark = pytest.mark.real

ASK = "-c 'import sysconfig; print(sysconfig.get_path(\"include\"))'"
WAYS = [
    "pkg-config --cflags python3",
    "pkg-config --cflags python3-embed",
    "python3-config --includes",
    "python-config --includes",
    f"/usr/bin/python3 {ASK}",
    f"/usr/bin/python {ASK}",
    f"env -i /usr/bin/env python3 {ASK}",
    f"PATH=/usr/bin:/bin python3 {ASK}",
    "cmake -B /tmp/cmake . | grep Headers",
    "realpath $(cmake -B /tmp/old old 2>/dev/null | sed -n 's/-- Headers: //p')",
]
CMAKE = """
cmake_minimum_required(VERSION 3.20)
project(ask NONE)
set(Python3_FIND_VIRTUALENV STANDARD)
find_package(Python3 REQUIRED COMPONENTS Development.Module)
message(STATUS "Headers: ${Python3_INCLUDE_DIRS}")
"""
OTHERS = "find /opt/toolchain /usr/ /bin/ -name Python.h -o -name 'python*-config' -o -name 'python*.pc'"


@pytest.mark.parametrize("any_sandbox", long_but("bubblewrap", of=["bubblewrap", "docker"]), indirect=True)
def test_every_way_leads_to_the_cells_python_and_the_toolchains_has_no_headers(any_sandbox):
    farm = any_sandbox
    farm.write("CMakeLists.txt", CMAKE)
    older = CMAKE.replace("Python3 REQUIRED COMPONENTS Development.Module", "PythonLibs REQUIRED")
    farm.write("old/CMakeLists.txt", older.replace("NONE", "C").replace("Python3_INC", "PYTHON_INC"))
    asking = [f'echo "answer: $({way})"' for way in WAYS]
    nothing_else = [f'test -z "$({OTHERS})"', "! command -v python3.13", "! pkg-config python-3.13"]
    script(farm, [*asking, *(f"({command})" for command in nothing_else), MAKE], python=["3.11"]).submit()
    answers = [line for line in farm.log().splitlines() if line.startswith("answer: ")]
    assert ["/cp311-cp311/include/python3.11" in answer for answer in answers] == [True] * len(WAYS), answers


def test_bazels_actions_are_shared_so_they_get_a_cells_python_only_by_asking(farm):
    farm.use("bazel_tiny").write("BUILD", 'genrule(name = "v", outs = ["o"], cmd = "python3 -V > $@")')
    build = "bazel build //:v {} && echo answer: $(cat bazel-bin/o)"
    commands = [build.format(""), build.format("--action_env=VIRTUAL_ENV"), MAKE]
    script(farm, commands, python=["3.11"]).submit()
    answers = [line[:19] for line in farm.log().splitlines() if line.startswith("answer: ")]
    assert answers == ["answer: Python 3.13", "answer: Python 3.11"]
