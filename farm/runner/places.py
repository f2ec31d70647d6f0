"""The fixed paths inside a sandbox, and what the runner's commands tell each other through them."""

import json
import sys
from typing import Any, Dict

from .files import write_text

WINDOWS = sys.platform == "win32"
OWNERS = "share/wheelfarm/owners.json"
"""In each layer of an assembled image: the package that each shared library is from."""


class Failure(Exception):
    """The build's fault, in words for the user."""


def say(text: str) -> None:
    """A line for the log, which the controller reads too."""
    sys.stderr.flush()
    sys.stderr.buffer.write(("farm: " + text + "\n").encode("utf-8", "replace"))
    sys.stderr.buffer.flush()


class Places:
    def __init__(self, root: str = "/farm") -> None:
        """Paths have forward slashes on Windows too."""
        self.root = root = root.replace("\\", "/")
        # The controller fills these two. Inputs are read-only, and shared by a machine's jobs.
        self.inputs = root + "/in"
        self.job = root + "/job"
        self.runner = self.job + "/runner.pyz"
        self.under_test = self.job + "/wheels"
        self.log = self.job + "/log"
        self.tunnel_is_open = self.job + "/tunnel-is-open"
        self.venv_note = self.job + "/venv"
        # Names the log where that lies outside the job's folder.
        self.log_note = self.job + "/log-is-at"
        self.compiles = self.job + "/compiles"
        # The controller takes this one home.
        self.collect = root + "/collect"
        self.result = self.collect + "/result.json"
        self.wheels = self.collect + "/wheels"
        self.reports = self.collect + "/reports"
        self.facts = self.collect + "/facts.json"
        # Kept on the machine between jobs. Bazel checks each file there against its digest.
        self.downloads = root + "/downloads"
        self.source = root + "/src"
        self.out = root + "/out"
        self.tests = root + "/test"
        self.home = root + "/home"
        self.shims = root + "/bin"
        self.ccache = root + "/ccache"
        self.compilers = self.ccache + "/bin"
        self.requirements = root + "/requirements"
        self.scratch = root + "/scratch"
        self.temporary = root + "/tmp"

    def source_archive(self, digest: str) -> str:
        return f"{self.inputs}/{digest}.tar"

    def requirement(self, pin: str) -> str:
        name, digest = pin.split()
        return f"{self.inputs}/{digest}/{name}"

    def read(self, name: str) -> Dict[str, Any]:
        """`job`, which is in the key, or `attempt`, which has what differs between machines."""
        with open(f"{self.job}/{name}.json", encoding="utf-8") as stream:
            content: Dict[str, Any] = json.load(stream)
        return content

    def leave_reason(self, text: str) -> None:
        """Why the present step fails, where its exit code does not tell."""
        write_text(self.job + "/reason", text)

    def left_reason(self) -> str:
        try:
            with open(self.job + "/reason", encoding="utf-8", errors="replace") as stream:
                return stream.read(1 << 18)  # The controller shortens it.
        except OSError:
            return ""
