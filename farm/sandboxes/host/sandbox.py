"""Jobs directly on a machine, Linux or Windows, near or far. The other half is the runner's `host`."""

import base64
import json
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

from farm.errors import InfrastructureError, InputError, Refused, ignoring
from farm.files import current_sha256, sha256_of_file
from farm.model.image import HostImage, LockedImage, WindowsImage
from farm.platforms.base import System
from farm.runner.protocol import EVENTS, LOG, REPLY, Host, encode
from farm.sandboxes.base import OUTPUT_FILES, Attempt, MachineLost, blames_the_machine
from farm.sandboxes.labels import LABELS_FILE, job_labels
from farm.sandboxes.leftovers import Leftover, marked
from farm.sandboxes.output import Part, Patience, parts, through_cuts
from farm.sandboxes.tar_streams import safe_path
from farm.text import shortened

T = TypeVar("T")

_INPUTS = "in"


class Cut(InfrastructureError):
    """The way to the machine broke, and may come back."""


class Access(Protocol):
    """Files and scripts below one private folder of a machine. Paths are relative, with forward slashes."""

    system: System
    description: str

    def put(self, path: str, content: bytes | Path) -> None: ...

    def get(self, path: str, target: Path) -> None: ...

    def read(self, path: str) -> bytes | None: ...

    def names(self, folder: str) -> list[str]:
        """Empty if there is no such folder."""

    def remove(self, folder: str) -> None:
        """The folder need not exist."""

    def lines(self, script: str, *words: str) -> Iterator[bytes]:
        """The script's output and errors, as they come. No word needs quotes."""

    def interact(self, script: str, *words: str) -> int:
        """Run the script on the caller's terminal."""

    def forward_port(self, port: int) -> str: ...


class NoReply(InfrastructureError):
    """The runner did not start."""


class HostSandbox:
    """The machine's name is a folder, which holds the inputs and one spool for each attempt."""

    def __init__(self, access: Access, *, run: str, machine: str, patience: Patience | None = None) -> None:
        self._access, self._run, self._machine = access, run, machine
        self._patience = patience or Patience(0)
        self._inputs_lock, self._removal_lock = threading.Lock(), threading.Lock()
        self._sent: set[str] = set()

    def provide(self, image: LockedImage) -> None:
        """Nothing is installed. Each job starts by checking what the machine has."""
        if not isinstance(image, HostImage | WindowsImage):
            raise InputError(
                f"The image {image.name!r} needs a container, and this pool runs jobs on the machine itself.",
                "Describe the machine in an image with a [machine] table, and name that in build.image.",
            )

    def forward_port(self, port: int) -> str:
        return self._persist(lambda: self._access.forward_port(port))

    def start(self, attempt: Attempt) -> None:
        self._begin(attempt, "start", ())

    def follow(self, name: str, offset: int) -> Iterator[Part]:
        def read(offset: int) -> Iterator[Part]:
            return parts(
                (channel, base64.b64decode(reply.get(key, "")))
                for reply in self._replies(name, "follow", str(offset))
                for channel, key in ((LOG, "log"), (EVENTS, "events"))
            )

        try:
            yield from through_cuts(read, offset, self._persist)
        except NoReply:
            if self._exists(name):
                raise

    def collect(self, name: str, folder: Path) -> None:
        for path in self._ask(name, "files") if self._exists(name) else ():
            target = safe_path(folder, path)
            target.parent.mkdir(parents=True, exist_ok=True)
            self._persist(partial(self._access.get, f"{self._machine}/{name}/collect/{path}", target))
        if blames_the_machine(folder):
            with self._inputs_lock:
                # The next job's inputs are compared with the machine's copies.
                self._sent.clear()

    def remove(self, name: str) -> None:
        with self._removal_lock:
            if self._exists(name):
                # A runner that cannot start now has started no job.
                with ignoring(NoReply):
                    self._ask(name, "stop")
            self._persist(lambda: self._access.remove(f"{self._machine}/{name}"))

    def shell(self, attempt: Attempt, command: Sequence[str]) -> int:
        self._begin(attempt, "check", command)
        return self._access.interact(self._script(attempt.name), "shell")

    def close(self) -> None:
        for name in self._persist(lambda: self._access.names(self._machine)):
            if name not in (_INPUTS, LABELS_FILE):
                self.remove(name)
        self._persist(lambda: self._access.remove(self._machine))

    def _begin(self, attempt: Attempt, operation: str, command: Sequence[str]) -> None:
        self._send(attempt, command)
        image = attempt.image
        try:
            self._ask(attempt.name, operation)
        except (NoReply, Refused) as error:
            fault = f"{attempt.job.python} does not run ({error})" if isinstance(error, NoReply) else error
            advice = "Correct the machine, or the image's definition."
            if isinstance(image, WindowsImage):
                advice = "Install the image there, or describe the machine in a [machine] table."
            raise Refused(
                f"{self._access.description} is unfit for {image.name!r}: {fault}.", advice
            ) from None

    def _send(self, attempt: Attempt, command: Sequence[str]) -> None:
        def put(path: str, content: bytes | Path) -> None:
            self._persist(lambda: self._access.put(path, content))

        with self._inputs_lock:
            marks = job_labels(self._run, self._machine, attempt.job)
            put(f"{self._machine}/{LABELS_FILE}", json.dumps(marks).encode())
            for name in attempt.inputs.keys() - self._sent:
                path = f"{self._machine}/{_INPUTS}/{name}"
                # Another job may be reading the file, so a sound one is left alone.
                if not self._persist(partial(self._holds, path, attempt.inputs[name])):
                    put(path, attempt.inputs[name])
                self._sent.add(name)
        files, image = attempt.job_files(), attempt.image
        python = attempt.job.env["FARM_PYTHON"]
        wanted = image.tools | {"python": python, "cuda": image.cuda, "glibc": image.glibc}
        wanted_versions = {name: version for name, version in wanted.items() if version}
        copied = [name for name in files if name not in OUTPUT_FILES]
        request = Host(image.job_root, wanted_versions, copied, list(attempt.inputs), command)
        for name, content in (files | {"host.json": encode(request).encode()}).items():
            put(f"{self._machine}/{attempt.name}/job/{name}", content)
        put(self._script(attempt.name), self._access.system.launcher(attempt.job.python))

    def _holds(self, path: str, ours: Path) -> bool:
        folder, _, name = path.rpartition("/")
        if name not in self._access.names(folder):
            return False
        with tempfile.TemporaryDirectory() as scratch:
            self._access.get(path, theirs := Path(scratch, "input"))
            return sha256_of_file(theirs) == current_sha256(ours)

    def _script(self, name: str) -> str:
        """It knows the job's Python, so a later controller needs only the attempt's name."""
        return f"{self._machine}/{name}/{self._access.system.launcher_name}"

    def _exists(self, name: str) -> bool:
        return self._persist(lambda: self._access.read(self._script(name))) is not None

    def _ask(self, name: str, operation: str) -> Any:
        return self._persist(lambda: list(self._replies(name, operation)))[-1]["done"]

    def _replies(self, name: str, *words: str) -> Iterator[dict[str, Any]]:
        """The last has the key `done`."""
        noise = b"it printed nothing"
        for line in self._access.lines(self._script(name), *words):
            if not line.startswith(REPLY.encode()):
                noise = line.strip() or noise
                continue
            try:
                reply = json.loads(line.removeprefix(REPLY.encode()))
            except ValueError:
                raise Cut(f"A reply from {self._access.description} was cut short.") from None
            if "refused" in reply:
                raise Refused(reply["refused"])
            yield reply
            if "done" in reply:
                return
        raise NoReply(shortened(noise.decode(errors="replace"), 300).rstrip("."))

    def _persist(self, call: Callable[[], T]) -> T:
        try:
            return self._patience.persist(call, lambda fault: isinstance(fault, Cut))
        except Cut as cut:
            raise MachineLost(f"{self._access.description} no longer answers. {cut}") from cut


def on_host(access: Access) -> list[Leftover]:
    found = []
    for name in filter(re.compile(r"[\w-]+").fullmatch, access.names("")):
        with ignoring(ValueError):
            marks = json.loads(access.read(f"{name}/{LABELS_FILE}") or b"{}")
            found += marked("sandbox", name, marks, HostSandbox(access, run="", machine=name).close)
    return found
