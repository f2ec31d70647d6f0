import pytest


def test_a_release_alone_gives_what_to_use(farm):
    done = farm("compat", "--tensorflow", "1.15")
    assert "windows 3.5 to 3.7 MSVC 2017 0.26.1 10.0 7.4" in " ".join(done.out.split())


def test_a_refusal_exits_1_with_the_way_out(farm):
    done = farm(
        "compat", "--tensorflow", "2.1", "--os", "windows", "--cuda", "10.0", "--msvc", "2019", expect=1
    )
    assert done.out.startswith("refused: CUDA 10.0 does not support Visual Studio 2019")
    assert "Use Visual Studio 2017; or CUDA 10.1." in done.out


def test_a_check_is_overruled_by_name(farm):
    arguments = ("--cuda", "12.0", "--capability", "3.7,7.5", "--json")
    refused, overruled = (
        farm("compat", *arguments, expect=1),
        farm("compat", *arguments, "--ignore", "cuda-capability"),
    )
    assert refused.json["findings"][0]["name"] == "cuda-capability"
    assert overruled.json["ignored"] == ["cuda-capability"]


def test_a_warning_exits_0(farm, tmp_path):
    pin = tmp_path / ".bazelversion"
    pin.write_text("0.26.1\n")
    done = farm("compat", "--msvc", "2017", "--strong-inline", "--bazel", "0.26.0", "--bazelversion", pin)
    assert "[strong-inline]" in done.out
    assert "[bazelversion]" in done.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to compare"),
        (["--cuda", "10.0", "--ignore", "cuda-mscv"], "Did you mean 'cuda-msvc'?"),
        (["--cuda", "ten"], "'ten' is not a version of CUDA"),
        (["--bazel", "7", "--bazelversion", "absent"], "cannot read absent"),
    ],
)
def test_bad_input(farm, arguments, message):
    assert message in farm("compat", *arguments, expect=2).err
