"""Each is built by one controller, and verified by another that shares only the store."""

import shutil

import pytest

from tests.release.projects import stranger

SDISTS = {
    "Brotli": "brotli==1.1.0",
    "MarkupSafe": "markupsafe==3.0.3",
    "Cython": "cymem==2.0.11",
    "Meson": "pycxxfilt==1.2.0",
    "CMake": "mapbox-earcut==1.0.3",
}


def verdicts(farm, other):
    shutil.rmtree(farm.project)
    return {name: cell["verdict"] for name, cell in other("verify", "latest", "--json").cells.items()}


@pytest.mark.parametrize("project", SDISTS)
def test_an_sdist_is_reproducible_with_no_settings(farm, tmp_path, project):
    farm.write("release.toml", f'[source]\npypi = "{SDISTS[project]}"\n[matrix]\npython = ["3.12"]\n')
    assert "manylinux" in farm.submit().cell["wheels"][0]["name"]
    other = stranger(farm, tmp_path / "other", "docker" if project == "MarkupSafe" else "bubblewrap")
    assert verdicts(farm, other) == {"cp312-cpu-linux_x86_64": "identical"}


def test_the_example_is_reproducible_and_holds_its_cuda_architectures(farm, tmp_path):
    matrix = (farm.use_example().project / "release.toml").read_text()

    def gated(architectures, expect):
        farm.write(
            "release.toml", f'{matrix}\n[gates]\nmanylinux = "2_28"\ncuda_architectures = {architectures}'
        )
        return farm.submit("--only", "cp312-*", expect=expect).cells["cp312-cu129-linux_x86_64"]

    gated(["sm_75", "sm_90", "compute_90"], 0)
    held = "compute_90, sm_75, sm_80, sm_86, sm_89, sm_90"
    reason = gated(["sm_90", "sm_120", "compute_80"], 1)["reason"]
    assert reason == f"gates.cuda_architectures: the wheels lack sm_120, compute_80; they hold {held}"
    gated(["sm_90"], 0)
    other = stranger(farm, tmp_path / "other")
    assert list(verdicts(farm, other).values()) == ["identical", "identical"]
    other("publish", "latest", "--to", "index", "--only", "cp312-*", "--allow-untested", "--local-version")
    for accelerator in ("cpu", "cu129"):
        assert (
            f"+{accelerator}-cp312"
            in (other.project / f"index/{accelerator}/simple/demo/index.html").read_text()
        )
