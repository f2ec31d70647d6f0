"""Run `farm` as a user does, in a project and a home of the test's own."""

import json
import os
import pty
import shutil
import subprocess
import sys
import textwrap
from contextlib import suppress
from dataclasses import dataclass

from tests.rigs.files import write_files
from tests.rigs.forks import Fork, can_fork
from tests.rigs.programs import FARM, ROOT
from tests.rigs.waiting import while_running

PROJECTS = ROOT / "tests" / "projects"
NO_ENGINE = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def cells(self):
        return {cell["id"]: cell for cell in self.json["cells"]}

    @property
    def cell(self):
        (only,) = self.json["cells"]
        return only

    @property
    def digests(self):
        return {name: [wheel["sha256"] for wheel in cell["wheels"]] for name, cell in self.cells.items()}


class Farm:
    """FARM_IMAGES is left as it is, so that all tests share one download of the images."""

    def __init__(self, folder, **env):
        self.project, self.home = folder / "project", folder / "home"
        self.project.mkdir(parents=True, exist_ok=True)
        self.env = {"FARM_HOME": str(self.home), **env}

    def write(self, name, text):
        return write_files(self.project, {name: textwrap.dedent(text).lstrip("\n")}) / name

    def use(self, name):
        """Take a project of tests/projects, or a folder."""
        shutil.copytree(PROJECTS / name, self.project, dirs_exist_ok=True, symlinks=True)
        return self

    def use_example(self):
        """Take the repository's own release.toml, and what it builds."""
        shutil.copytree(
            ROOT / "examples/bazel-cuda",
            self.project / "examples/bazel-cuda",
            symlinks=True,
            dirs_exist_ok=True,
        )
        shutil.copy(ROOT / "release.toml", self.project)
        return self

    def matrix(self, rest="", python=("3.12",)):
        """Write release.toml for the project's folder. `rest` may start with further axes."""
        head = f'[source]\npath = "."\n[matrix]\npython = {json.dumps(list(python))}\n'
        self.write("release.toml", head + textwrap.dedent(rest))
        return self

    def sandbox(self, name, rest=""):
        self.write(
            "config.toml", f'[pools.local]\nkind = "local"\nsandbox = "{name}"\n{textwrap.dedent(rest)}'
        )
        return self

    def start(self, *arguments, env=None, altered_by="", fresh=False, **options):
        """`altered_by` is Python code that runs in the command's process before it begins.

        `fresh` asks for a new interpreter, for tests of what it imports, its memory or its seed of `hash`.
        """
        arguments = list(map(str, arguments))
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        defaults |= {"cwd": self.project, "text": True, "errors": "replace"}
        options = defaults | options | {"env": os.environ | self.env | (env or {})}
        if not fresh and can_fork(options):
            return Fork(arguments, altered_by or "", **options)
        altered = [sys.executable, "-P", "-c", f"{altered_by}\nfrom farm.cli import main\nmain()"]
        return subprocess.Popen([*(altered if altered_by else FARM), *arguments], **options)

    def wait(self, process, expect=0, input=None):
        try:
            out, err = process.communicate(input)
        except BaseException:
            process.kill()
            raise
        assert "Traceback" not in (err or "").replace("  | Traceback", ""), err
        assert "a bug in wheelfarm" not in f"{out}{err}", f"{out}\n{err}"
        assert expect is None or process.returncode == expect, f"exit {process.returncode}\n{err}\n{out}"
        return Ended(process.returncode, out, err)

    def __call__(self, *arguments, expect=0, **options):
        return self.wait(self.start(*arguments, **options), expect)

    def submit(self, *arguments, **options):
        return self("submit", "--json", *arguments, **options)

    def log(self, cell="cp", run="latest"):
        return self("logs", run, cell).out

    def running_log(self):
        """All that the running cells have printed so far."""
        texts = []
        for path in self.home.glob("runs/*/cells/*/build.log"):
            try:
                texts.append(path.read_text(errors="replace"))
            except FileNotFoundError:
                continue
        return "".join(texts)

    def wait_for_log(self, process, *texts):
        while_running(
            process, lambda: all(text in self.running_log() for text in texts), f"logs have {texts}"
        )

    def start_until(self, text, *arguments, **options):
        """Start `submit --json`, or another command, and return its process once a log has the text."""
        process = self.start(*arguments or ["submit", "--json"], **options)
        self.wait_for_log(process, text)
        return process


def on_a_terminal(farm, *arguments, typed=b"", once=b"", then=None):
    """Once those bytes are shown, `typed` is typed and `then` is called."""
    near, far = pty.openpty()
    env = {"CI": "", "TERM": "xterm", "COLUMNS": "150"}
    process = farm.start(*arguments, stdin=far, stdout=far, stderr=far, env=env, start_new_session=True)
    os.close(far)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(near, 1 << 16):
            shown += chunk
            if then and once in shown:
                then()
                then = None
            if typed and once in shown:
                typed = typed[os.write(near, typed) :]
    os.close(near)
    return process.wait(), shown.decode(errors="replace")


def kill(process):
    process.kill()
    process.communicate()
