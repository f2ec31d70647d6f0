"""`farm` itself as a Windows process."""

import json

import pytest

from farm.config.lock import Lock
from farm.home import farm_images
from farm.inputs.package_index import PackageIndex
from farm.inputs.requirements.wheelhouse import fetch
from tests.rigs.cli import Farm
from tests.rigs.programs import ROOT
from tests.rigs.tiny import script
from tests.rigs.wine import PACKAGES, PYTHONS
from tests.windows.machine import TINY_WHEEL, describe_machine

pytestmark = pytest.mark.windows

# Libraries written in Rust need this function of Windows 10, which Wine 8 lacks.
PROCESS_PRNG = """
int __stdcall SystemFunction036(void *, unsigned long);
__declspec(dllexport) int __stdcall ProcessPrng(void *bytes, unsigned long long count) {
    return SystemFunction036(bytes, count) & 255;
}
"""


@pytest.fixture(scope="module")
def env(windows):
    """What lets Windows' Python import the farm."""
    windows.path(r"C:\prng.c").write_text(PROCESS_PRNG)
    library = r"C:\windows\system32\bcryptprimitives.dll"
    windows.run(
        "gcc", "-shared", r"C:\prng.c", "-o", library, "-ladvapi32", env={"WINEPATH": r"C:\mingw\bin"}
    )
    return {"PYTHONPATH": f"Z:{ROOT};Z:{PACKAGES}/libraries"}


def test_an_engine_on_a_named_pipe_sees_the_end_of_input_and_fails_clearly(windows, env):
    # pywin32 is set up by a .pth file, which PYTHONPATH does not read.
    code = "import runpy, site, sys; site.addsitedir(sys.argv[1]); runpy.run_path(sys.argv[2])"
    paths = f"Z:{PACKAGES}/libraries", f"Z:{ROOT}/tests/windows/pipe_engine.py"
    said = json.loads(windows.run(PYTHONS["3.12"], "-c", code, *paths, env=env))
    assert said["output"] == "typed"
    assert [fault.partition(":")[0] for fault in said["faults"]] == ["Docker could not go on"] * 3


def test_plan_and_submit(windows, env, tmp_path):
    project = Farm(tmp_path).use("hello").matrix('platform = ["win_amd64"]\naccelerator = ["cpu", "cu129"]')
    describe_machine(project)

    def farm(*arguments):
        return windows.run(PYTHONS["3.12"], "-m", "farm", *arguments, cwd=project.project, env=env)

    cells = json.loads(farm("plan", "--json"))["cells"]
    assert [(cell["id"], cell["pool"]) for cell in cells] == [
        ("cp312-cpu-win_amd64", "local"),
        ("cp312-cu129-win_amd64", "local"),
    ]

    # Wine trusts no certificates, so the requirements are locked and fetched from outside.
    script(project, TINY_WHEEL, "repair = false", 'platform = ["win_amd64"]')
    project("lock")
    (pins,) = Lock(project.project / "release.toml").load().requirements.values()
    fetch(pins, index=PackageIndex())
    env = env | {"FARM_IMAGES": f"Z:{farm_images()}"}
    (cell,) = json.loads(farm("submit", "--json", "--no-cache"))["cells"]
    assert [wheel["name"] for wheel in cell["wheels"]] == ["tiny-1.0-cp312-cp312-win_amd64.whl"]
