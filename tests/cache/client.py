"""A plain client of the cache protocol."""

import http.client
from contextlib import closing, contextmanager
from dataclasses import dataclass
from random import Random

from farm.cache.server import embedded
from tests.rigs.files import sha256

KEY = sha256(b"an action")
noise = Random(0).randbytes


@dataclass(frozen=True)
class Client:
    port: int
    authorization: str = "Bearer writer"

    def ask(self, method, path, body=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, {"Authorization": self.authorization})
            reply = connection.getresponse()
            reply.content = reply.read()
            return reply

    def status(self, method, path, body=None):
        return self.ask(method, path, body).status

    def upload(self, content):
        path = f"/cas/{sha256(content)}"
        assert self.status("PUT", path, content) == 200
        return path


@contextmanager
def served(folder, max_size=64 << 20, **options):
    with embedded(
        folder, max_size=max_size, write_tokens=["writer"], read_tokens=["reader", "???>>>???"], **options
    ) as port:
        yield Client(port)
