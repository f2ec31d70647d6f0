"""Make git repositories whose commits are the same each time."""

import os
import subprocess

from tests.rigs.files import write_files
from tests.rigs.programs import program

WHEN = 1_700_000_000


def git(folder, *arguments, date=f"{WHEN} +0000"):
    person = {"NAME": "Tester", "EMAIL": "tester@example.com", "DATE": date}
    people = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in person.items()}
    done = subprocess.run(
        [program("git"), "-c", "protocol.file.allow=always", *map(str, arguments)],
        cwd=folder,
        env=os.environ | people,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "error" not in done.stderr
    return done.stdout.rstrip()


def commit(folder, files, **options):
    write_files(folder, files)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message=Change", **options)
    return git(folder, "rev-parse", "HEAD")


def repository(folder, files, *options):
    folder.mkdir(exist_ok=True)
    git(folder, "init", "--quiet", "--initial-branch=main", *options)
    commit(folder, files)
    return folder
