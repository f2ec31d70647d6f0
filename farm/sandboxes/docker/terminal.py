"""Join the user's terminal, or pipes, to a container."""

import shutil
from contextlib import closing, suppress

from docker import APIClient
from docker.errors import APIError
from docker.utils.socket import STDERR

from farm.sandboxes.docker.stream import Stream
from farm.sandboxes.terminal import forward_input, on_terminal, raw_terminal, show


def attach(api: APIClient, name: str) -> int:
    """Start the container, and return its exit code."""
    stream = Stream(api.attach_socket(name, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}))
    api.start(name)
    if on_terminal():
        columns, lines = shutil.get_terminal_size()
        with suppress(APIError):
            api.resize(name, lines, columns)

    with closing(stream), raw_terminal():
        forward_input(stream.write, stream.end_input)
        for kind, data in stream.frames(on_terminal()):
            show(data, is_error=kind == STDERR)
    return int(api.wait(name)["StatusCode"])
