"""What a run has asked of a cloud, kept on the controller's disk for `farm resume` and `farm cancel`."""

import threading
from pathlib import Path

from pydantic import BaseModel, ValidationError

from farm.files import write_atomically
from farm.pools.cloud.api import Choice, Handle


class Entry(BaseModel):
    choice: Choice
    handle: Handle | None = None
    asked: float | None = None
    """When a launch was last asked for whose machine the cloud may not show yet."""
    address: str | None = None
    host_key: str | None = None


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.key_file = folder / "key"
        self._making_key = threading.Lock()

    def read(self, name: str) -> Entry | None:
        try:
            return Entry.model_validate_json((self._folder / f"{name}.json").read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def write(self, name: str, entry: Entry) -> None:
        write_atomically(self._folder / f"{name}.json", entry.model_dump_json().encode())

    def forget(self, name: str) -> None:
        (self._folder / f"{name}.json").unlink(missing_ok=True)

    @property
    def image(self) -> str | None:
        file = self._folder / "image"
        return file.read_text() if file.exists() else None

    def keep_image(self, image: str) -> None:
        write_atomically(self._folder / "image", image.encode())

    def public_key(self) -> str:
        """The run's own key is made when it is first needed."""
        from cryptography.hazmat.primitives import serialization as s
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        with self._making_key:
            if not self.key_file.exists():
                key = Ed25519PrivateKey.generate()
                private = key.private_bytes(s.Encoding.PEM, s.PrivateFormat.OpenSSH, s.NoEncryption())
                write_atomically(self.key_file, private, 0o600)
        public = s.load_ssh_private_key(self.key_file.read_bytes(), None).public_key()
        return public.public_bytes(s.Encoding.OpenSSH, s.PublicFormat.OpenSSH).decode()
