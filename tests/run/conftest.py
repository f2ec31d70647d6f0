import pytest

from tests.rigs.cli import Farm
from tests.rigs.engine import docker_engine


@pytest.fixture(params=["bubblewrap", "docker"])
def any_sandbox(request, tmp_path, real):
    if request.param == "docker":
        with docker_engine():
            pass
    return Farm(tmp_path).sandbox(request.param, "slots = 3")
