import random

import pytest

from farm.errors import InputError
from farm.recipes.tensorflow.compat import CHECK_NAMES, Combination, check
from farm.recipes.tensorflow.compat.alternatives import alternatives
from farm.recipes.tensorflow.compat.checks import CHECKS
from farm.recipes.tensorflow.compat.tables import all_tested_builds, msc_versions

REFUSED, WARNED = True, False


def verdicts(**versions):
    return {finding.name: finding.refused for finding in check(Combination(**versions))}


def test_no_tested_build_is_refused():
    rows = all_tested_builds()
    assert len(rows) == 92
    for row in rows:
        family, _, compiler = row.compiler.partition(" ")
        for python in (row.python_min, row.python_max):
            for bazel in row.bazel.split("-"):
                found = verdicts(
                    os=row.os,
                    tensorflow=row.tensorflow,
                    python=python,
                    bazel=bazel,
                    cuda=row.cuda or None,
                    cudnn=row.cudnn or None,
                    gcc=compiler if family == "GCC" else None,
                    msvc=compiler if family == "MSVC" else None,
                    strong_inline=False,
                )
                assert found == {}, row


CASES = [
    ({"cuda": "10.0", "msvc": "2019"}, "cuda-msvc", REFUSED, "Use Visual Studio 2017; or CUDA 10.1."),
    ({"cuda": "12.3", "msvc": "17.10"}, "cuda-msvc", REFUSED, "Use Visual Studio 2022 (17.9); or CUDA 12.4."),
    ({"cuda": "11.8", "msvc": "2022"}, "cuda-msvc", WARNED, "CUDA 12.4"),
    ({"cuda": "13.0", "msvc": "2017"}, "cuda-msvc", REFUSED, "Use Visual Studio 2019; or CUDA 12.9."),
    ({"cuda": "12.0.1", "gcc": "13.4.0"}, "cuda-gcc", REFUSED, "Use GCC 12; or CUDA 12.4."),
    ({"cuda": "11.4.0", "gcc": "11"}, "cuda-gcc", REFUSED, "GCC 10"),
    (
        {"cuda": "12", "capabilities": ("3.7",)},
        "cuda-capability",
        REFUSED,
        "CUDA 11.8; or compute capability 5.0",
    ),
    (
        {"cuda": "12", "gcc": "12", "capabilities": ("sm_37",)},
        "cuda-capability",
        REFUSED,
        "CUDA 11.8 with GCC 11",
    ),
    ({"cuda": "11.7", "capabilities": ("8.9",)}, "cuda-capability", REFUSED, "CUDA 11.8"),
    (
        {"cuda": "12.9", "capabilities": ("3.5", "12.0")},
        "cuda-capability",
        REFUSED,
        "Use compute capability 5.0",
    ),
    ({"cuda": "12.9", "capabilities": ("7.3",)}, "cuda-capability", REFUSED, "Use compute capability 7.2."),
    ({"cuda": "14.0", "gcc": "16"}, "cuda-version", WARNED, "CUDA 13.3"),
    (
        {"tensorflow": "2.30.0", "python": "3.15", "bazel": "9"},
        "tensorflow-version",
        WARNED,
        "TensorFlow 2.21",
    ),
    (
        {"tensorflow": "2.11", "os": "windows", "cuda": "11.2"},
        "tensorflow-windows-cuda",
        REFUSED,
        "TensorFlow 2.10;",
    ),
    (
        {"tensorflow": "2.15", "python": "3.12"},
        "tensorflow-python",
        REFUSED,
        "Python 3.11; or TensorFlow 2.16.",
    ),
    (
        {"tensorflow": "2.16", "python": "3.8"},
        "tensorflow-python",
        REFUSED,
        "Python 3.9; or TensorFlow 2.13.",
    ),
    ({"tensorflow": "2.1", "python": "3.8"}, "tensorflow-python", WARNED, "Python 3.7; or TensorFlow 2.2."),
    ({"tensorflow": "2.1", "bazel": "1.0.0"}, "tensorflow-bazel", REFUSED, "Bazel 0.27.1"),
    ({"tensorflow": "1.12", "bazel": "0.20.0"}, "tensorflow-bazel", WARNED, "Bazel 0.15.0"),
    ({"tensorflow": "2.20", "bazel": "7.7.1"}, "tensorflow-bazel", WARNED, "Bazel 7.4.1"),
    (
        {"tensorflow": "2.20", "bazel": "7.4.1", "bazelversion": "8.1.0\n# why"},
        "bazelversion",
        REFUSED,
        "Bazel 8.1.0",
    ),
    ({"bazel": "7.7.1", "bazelversion": "6.5.0\r\n"}, "bazelversion", WARNED, "Bazel 6.5.0"),
    ({"tensorflow": "2.1", "cuda": "12.9"}, "tensorflow-cuda", REFUSED, "CUDA 10.1; or TensorFlow 2."),
    ({"tensorflow": "2.20", "cuda": "12.9"}, "tensorflow-cuda", WARNED, "CUDA 12.5"),
    ({"tensorflow": "2.1", "cuda": "10.1", "cudnn": "8.0.5"}, "tensorflow-cudnn", REFUSED, "cuDNN 7.6"),
    ({"tensorflow": "2.10", "cuda": "11.2", "cudnn": "8.6"}, "tensorflow-cudnn", WARNED, "cuDNN 8.1"),
    ({"tensorflow": "2.10", "gcc": "13"}, "tensorflow-compiler", WARNED, "GCC 9"),
    (
        {"tensorflow": "2.0", "cuda": "10.1", "msvc": "2019"},
        "eigen-nvcc",
        REFUSED,
        "2017; or TensorFlow 2.1.",
    ),
    ({"msvc": "2017", "strong_inline": True}, "strong-inline", WARNED, "off; or Visual Studio 2019 (16.4)."),
    ({"msvc": "16.3", "strong_inline": True}, "strong-inline", WARNED, "16.4"),
]


@pytest.mark.parametrize(("versions", "name", "refused", "advice"), CASES)
def test_finding(versions, name, refused, advice):
    finding = {finding.name: finding for finding in check(Combination(**versions))}[name]
    assert finding.refused == refused
    assert advice in finding.advice


def test_every_check_has_a_case():
    assert {case[1] for case in CASES} == set(CHECK_NAMES)


@pytest.mark.parametrize(
    "versions",
    [
        {},
        {"cuda": "11.4.1", "gcc": "11.2"},
        {"cuda": "12.9.86", "gcc": "13.4.0", "capabilities": ("compute_50", "sm_90a", "120", "8.6+PTX")},
        {"os": "linux", "cuda": "10.0", "msvc": "2019"},
        {"tensorflow": "2.13.1", "os": "windows", "python": "3.11", "bazel": "5.3.0"},
        {"tensorflow": "2.20.0rc0", "python": "3.13t", "bazel": "7.4.1", "bazelversion": "latest"},
        {"tensorflow": "2.19", "bazel": "7.7.1", "bazelversion": "7.x"},
        {"msvc": "16.4", "strong_inline": True},
        {"msvc": "2017", "strong_inline": False, "tensorflow": "1.15"},
    ],
)
def test_nothing_to_say(versions):
    assert verdicts(**versions) == {}


def test_the_numberings_of_msvc_agree():
    for text in ("16.11", "16.10.4", "14.29.30133", "19.29.30133", "1929"):
        assert list(msc_versions(text)) == [1929]
    assert msc_versions("2019") == msc_versions("16") == msc_versions("14.2") == range(1920, 1930)
    assert list(msc_versions("2015 update 3")) == [1900]


@pytest.mark.parametrize(
    "versions",
    [{"cuda": "ten"}, {"python": ""}, {"msvc": "2018"}, {"os": "mac"}, {"capabilities": ("ampere",)}],
)
def test_unreadable_versions(versions):
    with pytest.raises(InputError):
        check(Combination(**versions))


CHOICES = {
    "os": [None, "linux", "windows"],
    "tensorflow": [None, "1.12", "1.15", "2.1", "2.10", "2.11", "2.21"],
    "python": [None, "3.5", "3.8", "3.14"],
    "bazel": [None, "0.20.0", "5.3.0", "9.0.0"],
    "bazelversion": [None, "6.5.0", "latest"],
    "cuda": [None, "9.0", "10.0", "11.8", "13.0"],
    "cudnn": [None, "7.4", "9.3"],
    "gcc": [None, "4.8", "15"],
    "msvc": [None, "2015", "2019", "2026"],
    "capabilities": [(), ("3.0",), ("3.7", "12.0")],
}


def test_every_refusal_has_a_way_out_that_is_not_refused():
    choose = random.Random(0).choice
    for _ in range(200):
        combination = Combination(**{field: choose(values) for field, values in CHOICES.items()})
        for finding in filter(lambda finding: finding.refused, check(combination)):
            ways = alternatives(combination, CHECKS[CHECK_NAMES.index(finding.name)]).values()
            assert ways, (combination, finding)
            for way in ways:
                assert not any((problem := each.judge(way)) and problem.refused for each in CHECKS)
