import json
import subprocess
import sys

import pytest


def compat(*arguments):
    command = [sys.executable, "-m", "farm", "compat", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_release_alone_gives_what_to_use():
    done = compat("--tensorflow", "1.15")
    assert done.returncode == 0
    assert "windows 3.5 to 3.7 MSVC 2017 0.26.1 10.0 7.4" in " ".join(done.stdout.split())


def test_a_refusal_exits_1_with_the_way_out():
    done = compat("--tensorflow", "2.1", "--os", "windows", "--cuda", "10.0", "--msvc", "2019")
    assert done.returncode == 1
    assert done.stdout.startswith("refused: CUDA 10.0 does not support Visual Studio 2019")
    assert "Use Visual Studio 2017; or CUDA 10.1." in done.stdout


def test_a_check_is_overruled_by_name():
    arguments = ("--cuda", "12.0", "--capability", "3.7,7.5", "--json")
    refused, overruled = compat(*arguments), compat(*arguments, "--ignore", "cuda-capability")
    assert (refused.returncode, overruled.returncode) == (1, 0)
    assert json.loads(refused.stdout)["findings"][0]["name"] == "cuda-capability"
    assert json.loads(overruled.stdout)["ignored"] == ["cuda-capability"]


def test_a_warning_exits_0(tmp_path):
    pin = tmp_path / ".bazelversion"
    pin.write_text("0.26.1\n")
    done = compat("--msvc", "2017", "--strong-inline", "--bazel", "0.26.0", "--bazelversion", pin)
    assert done.returncode == 0
    assert "[strong-inline]" in done.stdout
    assert "[bazelversion]" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to compare"),
        (["--cuda", "10.0", "--ignore", "cuda-mscv"], "Did you mean 'cuda-msvc'?"),
        (["--cuda", "ten"], "'ten' is not a version of CUDA"),
        (["--bazel", "7", "--bazelversion", "absent"], "cannot read absent"),
    ],
)
def test_bad_input(arguments, message):
    done = compat(*arguments)
    assert done.returncode == 2
    assert message in done.stderr
