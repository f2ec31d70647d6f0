"""Each is built by one controller, and verified by another that shares only the store."""

import shutil

import pytest

from tests.release.projects import stranger
from tests.rigs.tiers import long_but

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


@pytest.mark.real
@pytest.mark.parametrize("project", long_but("MarkupSafe", of=SDISTS))
def test_an_sdist_is_reproducible_with_no_settings(farm, tmp_path, project):
    farm.write("release.toml", f'[source]\npypi = "{SDISTS[project]}"\n[matrix]\npython = ["3.12"]\n')
    assert "manylinux" in farm.submit().cell["wheels"][0]["name"]
    other = stranger(farm, tmp_path / "other", "docker" if project == "MarkupSafe" else "bubblewrap")
    assert verdicts(farm, other) == {"cp312-cpu-linux_x86_64": "identical"}
