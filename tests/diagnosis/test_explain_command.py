from functools import partial
from pathlib import Path

import pytest


@pytest.fixture
def explain(fake_farm):
    return partial(fake_farm, "explain", cwd=Path(__file__).parent / "logs")


def test_a_known_failure(explain):
    done = explain("gcc-killed.log")
    assert "> g++: fatal error: Killed signal" in done.out
    assert "Cause: The build ran out of memory." in done.out


def test_a_dash_is_standard_input(farm, explain):
    with (Path(__file__).parent / "logs/gcc-killed.log").open() as log:
        assert farm("explain", "-", stdin=log).out == explain("gcc-killed.log").out


def test_an_unknown_failure_guesses_nothing(explain):
    said = explain("bazel-compile-error.log").out
    assert "> a.cc:2:23: error: 'missing' was not declared" in said
    assert "Cause" not in said
    assert "Verdict" not in said


def test_events_hold_the_failure_too(explain):
    document = explain("bazel-compile-error.events.json.gz", "--json").json
    assert "'missing' was not declared" in document["failure"]["first_error"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["bazel-chain.profile.gz"],
        ["bazel-chain.events.json.gz"],
        ["bazel-chain.log", "--profile", "bazel-chain.profile.gz", "--events", "bazel-chain.events.json.gz"],
    ],
)
def test_slowness(explain, arguments):
    said = explain(*arguments).out
    assert "20.1s  Executing genrule //:tile_functor" in said
    assert "Verdict: one long chain." in said


def test_memory(explain):
    document = explain("bazel-wide.profile.gz", "--memory", "512M", "--json").json
    assert (document["failure"], document["slowness"]["verdict"]) == (None, "memory is short")


def test_nothing_to_explain(explain):
    assert "shows no error" in explain("gcc-warnings-only.log").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.log"], "Cannot read absent.log"),
        (["."], "Cannot read ."),
        (["bazel-chain.log", "--profile", "bazel-chain.events.json.gz"], "is not a file from --profile"),
        (["bazel-chain.log", "--memory", "lots"], "--memory: 'lots' is not a size"),
    ],
)
def test_bad_input(explain, arguments, message):
    assert message in explain(*arguments, expect=2).err
