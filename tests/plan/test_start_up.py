"""The commands that people wait for at a prompt load only what they use."""

import os
import subprocess
import sys

import pytest

LOCAL = '[pools.local]\nkind = "local"\n'
SLOW = {"boto3", "docker", "filelock", "google", "jinja2", "kubernetes", "paramiko", "requests", "rich"}


@pytest.mark.parametrize(("argument", "unwanted"), [("--help", SLOW | {"pydantic"}), ("plan", SLOW)])
def test_no_slow_library_is_imported(argument, unwanted, farm):
    farm.use("tiny").matrix('[build]\nrecipe = "script"\nrun = "true"')
    farm.write(
        "config.toml", '[pools.k]\nkind = "kubernetes"\n[pools.s]\nkind = "ssh"\nhosts = "h"\n' + LOCAL
    )
    argv = [sys.executable, "-X", "importtime", "-m", "farm", argument]
    ended = subprocess.run(
        argv, cwd=farm.project, env=os.environ | farm.env, capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & unwanted
