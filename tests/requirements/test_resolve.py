from concurrent.futures import ThreadPoolExecutor

import pytest

from farm.errors import InfrastructureError, InputError
from farm.inputs.package_index import PackageIndex
from farm.inputs.requirements.resolve import resolve
from tests.rigs.servers import free_port


@pytest.fixture
def solve(server):
    def solve(*requires, python="3.12", platform="linux_x86_64", glibc="2.28", index=server.index):
        return resolve(requires, python=python, platform=platform, glibc=glibc, index=index)

    return solve


def test_the_closure_follows_the_targets_markers_and_python(solve, wheel):
    needs = ["base", "colour; sys_platform == 'win32'", "more; extra == 'all'"]
    tool = wheel("tool-1.0-py3-none-any.whl", *needs)
    old, new = wheel("base-1.0-py3-none-any.whl"), wheel("base-2.0-py3-none-any.whl", python=">=3.9")
    colour, more = wheel("colour-1.0-py2.py3-none-any.whl"), wheel("more-1.0-py3-none-any.whl")
    assert solve("tool") == [new, tool]
    assert solve("Tool[all]", python="3.6") == [old, more, tool]
    assert solve("tool", platform="win_amd64", glibc=None) == [new, colour, tool]
    assert solve() == solve("tool; python_version < '3'") == []


def test_each_target_gets_its_best_wheel(solve, wheel):
    best = {
        ("3.12", "linux_x86_64", "2.28"): "cp312-cp312-manylinux_2_28_x86_64",
        ("3.12", "linux_x86_64", "2.17"): "cp312-cp312-manylinux2014_x86_64",
        ("3.12", "linux_x86_64", "2.41"): "cp312-cp312-manylinux_2_34_x86_64",
        ("3.12", "linux_aarch64", "2.28"): "cp312-cp312-manylinux_2_17_aarch64",
        ("3.12", "win_amd64", None): "cp312-cp312-win_amd64",
        ("3.13", "linux_x86_64", "2.28"): "cp39-abi3-manylinux_2_17_x86_64",
        ("3.13t", "linux_x86_64", "2.28"): "cp313-cp313t-manylinux_2_17_x86_64",
        ("3.6", "linux_x86_64", "2.12"): "cp36-cp36m-manylinux2010_x86_64",
    }
    pins = [wheel(f"fast-1.0-{tag}.whl") for tag in best.values()]
    wheel("fast-1.0-cp312-cp312-musllinux_1_2_x86_64.whl")
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda t: solve("fast", python=t[0], platform=t[1], glibc=t[2]), best)
        assert list(found) == [[pin] for pin in pins]


def test_a_free_threaded_python_steps_back_to_a_version_that_supports_it(solve, wheel):
    wheel("fast-1.0-cp313-cp313-win_amd64.whl")
    with pytest.raises(InputError, match=r"no wheel of fast.* Python 3\.13t on win_amd64"):
        solve("fast", python="3.13t", platform="win_amd64")
    usable = wheel("fast-1.0-cp313-cp313t-win_amd64.whl")
    wheel("fast-2.0-cp313-cp313-win_amd64.whl")
    assert solve("fast", python="3.13t", platform="win_amd64") == [usable]


def test_no_solution_is_bad_input_with_the_reason(solve, wheel, server):
    wheel("tool-1.0-py3-none-any.whl")
    server.publish("plain-1.0.tar.gz", b"")
    for line, reason in [("tool>=2", "tool>=2"), ("absent", "absent was not found"), ("plain", "wheels")]:
        with pytest.raises(InputError, match=f"Python 3.12 on linux_x86_64: .*{reason}"):
            solve(line)


def test_a_network_fault_is_the_infrastructures_and_shows_no_password(solve, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    with pytest.raises(InfrastructureError, match="Check the network") as failed:
        solve("tool", index=PackageIndex(f"http://user:hunter2@127.0.0.1:{free_port()}/simple/"))
    assert "hunter2" not in str(failed.value)


@pytest.mark.parametrize(
    "line",
    [
        "a @ http://u:hunter2@127.0.0.1/a.whl",
        "./a",
        ".",
        "a.whl",
        "-r x",
        "--no-index",
        "a\n--no-index",
        "a >",
    ],
)
def test_only_names_on_the_index_are_accepted(solve, server, line):
    with pytest.raises(InputError, match="Name a package on the index") as refused:
        solve(line)
    assert "hunter2" not in str(refused.value)
    assert not server.requests


def test_the_users_uv_settings_change_nothing(solve, wheel, tmp_path, monkeypatch):
    wheel("tool-1.0-py3-none-any.whl")
    newest = wheel("tool-2.0-py3-none-any.whl")
    (tmp_path / "uv.toml").write_text('resolution = "lowest"')
    (tmp_path / ".python-version").write_text("3.1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UV_RESOLUTION", "lowest")
    assert solve("tool") == [newest]
