"""The host sandbox's access to the machine on which the controller runs."""

import io
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from farm.files import CHUNK, remove_tree, replacing
from farm.platforms import here
from farm.sandboxes.terminal import call_in_foreground


class LocalAccess:
    system = here.SYSTEM
    description = "This machine"

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, path: str, content: bytes | Path) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        stream = io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")
        with stream, replacing(self._folder / path) as out:
            shutil.copyfileobj(stream, out, CHUNK)

    def get(self, path: str, target: Path) -> None:
        shutil.copyfile(self._folder / path, target)

    def read(self, path: str) -> bytes | None:
        try:
            return (self._folder / path).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def names(self, folder: str) -> list[str]:
        return [path.name for path in (self._folder / folder).glob("*")]

    def remove(self, folder: str) -> None:
        remove_tree(self._folder / folder)

    def lines(self, script: str, *words: str) -> Iterator[bytes]:
        # In a group of its own, Ctrl-C reaches only the controller, which then ends jobs in good order.
        with subprocess.Popen(
            self._argv(script, *words),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        ) as process:
            assert process.stdout
            try:
                yield from process.stdout
            finally:
                process.kill()

    def interact(self, script: str, *words: str) -> int:
        return call_in_foreground(self._argv(script, *words))

    def forward_port(self, port: int) -> str:
        return f"127.0.0.1:{port}"

    def _argv(self, script: str, *words: str) -> list[str]:
        return [*self.system.script_runner, str(self._folder / script), *words]
