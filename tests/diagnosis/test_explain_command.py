import json
import subprocess
import sys
from pathlib import Path

import pytest


def explain(*arguments):
    command = [sys.executable, "-m", "farm", "explain", *arguments]
    return subprocess.run(
        command, cwd=Path(__file__).parent / "logs", capture_output=True, text=True, check=False
    )


def test_a_known_failure():
    done = explain("gcc-killed.log")
    assert done.returncode == 0
    assert "> g++: fatal error: Killed signal" in done.stdout
    assert "Cause: The build ran out of memory." in done.stdout


def test_an_unknown_failure_guesses_nothing():
    said = explain("bazel-compile-error.log").stdout
    assert "> a.cc:2:23: error: 'missing' was not declared" in said
    assert "Cause" not in said
    assert "Verdict" not in said


def test_events_hold_the_failure_too():
    document = json.loads(explain("bazel-compile-error.events.json.gz", "--json").stdout)
    assert "'missing' was not declared" in document["failure"]["first_error"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["bazel-chain.profile.gz"],
        ["bazel-chain.events.json.gz"],
        ["bazel-chain.log", "--profile", "bazel-chain.profile.gz", "--events", "bazel-chain.events.json.gz"],
    ],
)
def test_slowness(arguments):
    said = explain(*arguments).stdout
    assert "20.1s  Executing genrule //:tile_functor" in said
    assert "Verdict: one long chain." in said


def test_memory():
    document = json.loads(explain("bazel-wide.profile.gz", "--memory", "512M", "--json").stdout)
    assert (document["failure"], document["slowness"]["verdict"]) == (None, "memory is short")


def test_nothing_to_explain():
    assert "shows no error" in explain("gcc-warnings-only.log").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.log"], "Cannot read absent.log"),
        (["."], "Cannot read ."),
        (["bazel-chain.log", "--profile", "bazel-chain.events.json.gz"], "is not a file from --profile"),
        (["bazel-chain.log", "--memory", "lots"], "--memory: 'lots' is not a size"),
    ],
)
def test_bad_input(arguments, message):
    done = explain(*arguments)
    assert done.returncode == 2
    assert message in done.stderr
