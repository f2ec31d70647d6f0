"""Windows containers, against an engine that refuses what a real one refuses."""

import pytest

from tests.rigs.cli import Farm
from tests.rigs.sshd import logins
from tests.rigs.wine_engine import windows_engine
from tests.windows.conftest import TINY_WHEEL
from tests.windows.vendor import redirect, vendor

pytestmark = pytest.mark.windows

SERVER_2019, SERVER_2022, SERVER_2025 = 17763, 20348, 26100


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("containers")).use("tiny")
    farm.write(
        "use_cache.py",
        """
        import hashlib, json, os, urllib.request as http
        server = json.load(open("C:/farm/job/attempt.json"))["cache"]["bazel"]
        blob = os.urandom(3 << 20)
        url = server["url"] + "/cas/" + hashlib.sha256(blob).hexdigest()
        headers = {"Authorization": server["authorization"]}
        http.urlopen(http.Request(url, blob, headers, method="PUT"))
        print("the cache returned it:", http.urlopen(http.Request(url, None, headers)).read() == blob)
        """,
    )
    with vendor() as server:
        redirect(farm, server)
        farm("images", "lock", "windows")
    return farm


def submit(farm, engine, rest="", pool='kind = "local"\n', **options):
    farm.write("config.toml", f'[pools.windows]\n{pool}sandbox = "docker"\nplatform = "win_amd64"\n')
    build = f'[build]\nrecipe = "script"\nrun = ["python use_cache.py", "{TINY_WHEEL}"]\n'
    farm.matrix(f'platform = ["win_amd64"]\n{build}{rest}')
    env = {"DOCKER_HOST": engine.url} if "local" in pool else {"DOCKER_HOST": "unix:///nonexistent"}
    return farm.submit("--rebuild", env=env, **options).cell


def test_an_older_image_runs_under_hyperv(farm, windows):
    with windows_engine(windows, host_build=SERVER_2022, base_build=SERVER_2019) as engine:
        cell = submit(farm, engine, """memory = "4G"\n[test]\nrun = ['python -c "import tiny"']""")
    assert (cell["tests"], cell["attempts"], engine.refusals, engine.containers) == ("passed", 1, [], {})
    assert "the cache returned it: True" in farm.log()
    build, test = (container["HostConfig"] for container in engine.created)
    assert (build["Isolation"], build["Memory"], build["CpuCount"]) == ("hyperv", 4 << 30, 2)
    assert build["StorageOpt"] == {"size": "300GB"}
    assert 1 << 30 < test["Memory"] < 8 << 30
    ((options, files),) = engine.builds
    assert int(options["memory"]) >= 2 << 30
    assert files["Dockerfile"].startswith("# escape=`\n")
    assert "install.ps1" in files


def test_over_ssh_with_process_isolation(farm, windows, tmp_path):
    with (
        windows_engine(windows, host_build=SERVER_2025, base_build=SERVER_2022) as engine,
        logins(tmp_path, f"SetEnv DOCKER_HOST={engine.url}") as pool,
    ):
        assert submit(farm, engine, pool=pool)["attempts"] == 1
    assert "the cache returned it: True" in farm.log()
    assert [container["HostConfig"]["Isolation"] for container in engine.created] == ["process"]


@pytest.mark.parametrize(
    ("facts", "said"),
    [
        ({"host_build": SERVER_2019}, "Neither process nor Hyper-V isolation runs the image"),
        ({"base_build": SERVER_2019, "has_hyperv": False}, "needs Hyper-V for it"),
        ({"system": "linux"}, "runs Linux containers"),
    ],
)
def test_an_engine_that_cannot_run_the_image_is_refused(farm, windows, facts, said):
    with windows_engine(windows, **{"host_build": SERVER_2022, "base_build": SERVER_2022} | facts) as engine:
        cell = submit(farm, engine, expect=3)
    assert said in cell["reason"]
    assert cell["attempts"] <= 1
    assert not engine.created
