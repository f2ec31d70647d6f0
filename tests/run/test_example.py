"""The README's first command: real Bazel, GCC and nvcc, in both sandboxes."""

import gzip
import re
import shutil
import subprocess
import zipfile
from fnmatch import fnmatch
from pathlib import Path

import pytest

from farm.images.conda.assemble import mounts
from farm.platforms.here import has_gpu
from tests.release.projects import stranger
from tests.rigs.cli import Farm
from tests.rigs.engine import docker_engine
from tests.rigs.images import built_in
from tests.run.wheels import run_in_debian_python, search_paths

pytestmark = pytest.mark.real

CUDA = "cp312-cu129-linux_x86_64"


def test_four_cells_pass_without_an_engine_and_the_gpu_test_is_not_called_passed(example):
    _, run = example
    assert run.json["machines"][0]["description"].startswith("bubblewrap")
    assert {name: (cell["status"], cell["tests"]) for name, cell in run.cells.items()} == {
        "cp312-cpu-linux_x86_64": ("passed", "passed"),
        "cp312-cu129-linux_x86_64": ("passed", "not run: no GPU"),
        "cp313-cpu-linux_x86_64": ("passed", "passed"),
        "cp313-cu129-linux_x86_64": ("passed", "not run: no GPU"),
    }
    assert run.cells["cp313-cu129-linux_x86_64"]["cache"]["bazel"]["hits"] >= 4


@pytest.mark.hardware
@pytest.mark.skipif(not has_gpu(), reason="this machine has no NVIDIA GPU")
def test_the_cuda_wheel_computes_on_a_gpu(tmp_path):
    assert Farm(tmp_path).use_example().submit("--only", CUDA).cell["tests"] == "passed"


@pytest.mark.parametrize("only", ["cp313-cu129-*", pytest.param("*", marks=pytest.mark.long)])
def test_docker_with_no_cache_gives_the_same_bytes(example, tmp_path, only):
    farm = Farm(tmp_path / "else where").use_example()
    with docker_engine():
        run = farm.submit("--no-cache", "--only", only, env={"TZ": "Asia/Tokyo"}, umask=0o77)
    assert run.json["machines"][0]["description"].startswith("Docker")
    assert {cell["cache"]["hits"] for cell in run.cells.values()} == {0}
    assert run.digests == {cell: each for cell, each in example[1].digests.items() if fnmatch(cell, only)}


def test_a_rebuild_takes_every_action_from_the_cache(example):
    farm, first = example
    cell = farm.submit("--rebuild", "--only", CUDA).cell
    assert not cell["reused"]
    assert cell["cache"]["misses"] == 0
    assert cell["cache"]["hits"] == first.cells[CUDA]["cache"]["misses"]
    assert cell["wheels"] == first.cells[CUDA]["wheels"]


def test_wheels_of_one_name_stay_apart_and_only_the_cuda_one_has_the_kernel(example, tmp_path):
    farm, run = example
    farm("fetch", run.json["run"], "-o", tmp_path)
    cpu, cuda = (next(tmp_path.glob(f"cp312-{kind}-*/*.whl")) for kind in ("cpu", "cu129"))
    assert cpu.name == cuda.name
    layers = mounts(built_in("linux-cu129"))
    cuobjdump = next(folder for folder, inside in layers if inside == "/usr/local/cuda") / "bin/cuobjdump"

    def device_code(wheel):
        with zipfile.ZipFile(wheel) as archive:
            library = archive.extract(next(n for n in archive.namelist() if n.endswith(".so")), wheel.parent)
        return subprocess.run([cuobjdump, "-res-usage", library], capture_output=True, text=True).stdout

    assert "sm_90" in device_code(cuda)
    assert "saxpy" in device_code(cuda)
    assert "sm_90" not in device_code(cpu)


@pytest.fixture(scope="module")
def variation(example, tmp_path_factory):
    """The CPU wheel for Debian's Python, built with a secret and with the example's cache."""
    farm = Farm(tmp_path_factory.mktemp("variation"), FARM_HOME=str(example[0].home))
    matrix = farm.use_example().sandbox("bubblewrap").project / "release.toml"
    text = matrix.read_text().replace('"3.12", "3.13"', '"3.11"')
    matrix.write_text(text.replace("[build]", '[build]\nsecrets = "PASSWORD"'))
    return farm, farm.submit("--only", "*-cpu-*", env={"PASSWORD": "opensesame"}).json


def test_the_cpu_wheel_works_in_debians_python(variation, tmp_path):
    farm, run = variation
    wheel = Path(farm("fetch", run["run"], "-o", tmp_path, "--json").json["files"][0]["path"])
    assert run_in_debian_python(wheel, "import demo; print(demo.saxpy(2, [1], [3]))") == "[5.0]"
    assert search_paths(wheel) == []


def test_what_bazel_reports_is_stored_without_secrets(variation):
    _, run = variation
    files = {path.name: path.read_bytes() for path in Path(run["location"]).rglob("*") if path.is_file()}
    files["profile"] = gzip.decompress(files["bazel.profile.gz"])
    assert b"buildMetrics" in files["bazel.events.json"]
    assert [name for name, content in files.items() if re.search(b"opensesame|Bearer", content)] == []


def gated(example, folder, architectures, expect):
    """Gates are in no key, so this takes the example's stored wheels."""
    farm = Farm(folder, FARM_HOME=str(example[0].home)).use_example().sandbox("bubblewrap", "gpu = false")
    with (farm.project / "release.toml").open("a") as matrix:
        matrix.write(f'[gates]\nmanylinux = "2_28"\ncuda_architectures = {architectures}')
    return farm.submit("--only", "cp312-*", expect=expect)


def test_the_cuda_wheel_holds_its_architectures_and_is_published_apart(example, tmp_path):
    held = "compute_90, sm_75, sm_80, sm_86, sm_89, sm_90"
    reason = gated(example, tmp_path, ["sm_90", "sm_120", "compute_80"], 1).cells[CUDA]["reason"]
    assert reason == f"gates.cuda_architectures: the wheels lack sm_120, compute_80; they hold {held}"
    run = gated(example, tmp_path, ["sm_75", "sm_90", "compute_90"], 0).json["run"]
    other = stranger(example[0], tmp_path / "other")
    other("publish", run, "--to", "index", "--only", "cp312-*", "--allow-untested", "--local-version")
    for accelerator in ("cpu", "cu129"):
        page = other.project / f"index/{accelerator}/simple/demo/index.html"
        assert f"+{accelerator}-cp312" in page.read_text()


@pytest.mark.long
def test_another_controller_verifies_it(example, tmp_path):
    run = gated(example, tmp_path, ["sm_90"], 0).json["run"]
    shutil.rmtree(tmp_path / "project")
    cells = stranger(example[0], tmp_path / "other")("verify", run, "--json").cells
    assert [cell["verdict"] for cell in cells.values()] == ["identical", "identical"]
