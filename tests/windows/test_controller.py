"""`farm` itself as a Windows process."""

import json

import pytest

from tests.rigs.cli import Farm
from tests.rigs.programs import ROOT
from tests.rigs.wine import PACKAGES, PYTHONS
from tests.windows.conftest import describe_machine

pytestmark = pytest.mark.windows

# Libraries written in Rust need this function of Windows 10, which Wine 8 lacks.
PROCESS_PRNG = """
int __stdcall SystemFunction036(void *, unsigned long);
__declspec(dllexport) int __stdcall ProcessPrng(void *bytes, unsigned long long count) {
    return SystemFunction036(bytes, count) & 255;
}
"""


def test_plan(windows, tmp_path):
    windows.path(r"C:\prng.c").write_text(PROCESS_PRNG)
    library = r"C:\windows\system32\bcryptprimitives.dll"
    windows.run(r"C:\mingw\bin\gcc.exe", "-shared", r"C:\prng.c", "-o", library, "-ladvapi32")
    project = Farm(tmp_path).use("hello").matrix('platform = ["win_amd64"]\naccelerator = ["cpu", "cu129"]')
    describe_machine(project)
    env = {"PYTHONPATH": f"Z:{ROOT};Z:{PACKAGES}/libraries", "PYTHONDONTWRITEBYTECODE": "1"}

    def farm(*arguments):
        return windows.run(PYTHONS["3.12"], "-m", "farm", *arguments, cwd=project.project, env=env)

    cells = json.loads(farm("plan", "--json"))["cells"]
    assert [(cell["id"], cell["pool"]) for cell in cells] == [
        ("cp312-cpu-win_amd64", "local"),
        ("cp312-cu129-win_amd64", "local"),
    ]
