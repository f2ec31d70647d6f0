"""Run under Wine: an engine on a named pipe of the kind that Docker makes, and the farm as its client."""

import json
import os
import struct
import threading
from contextlib import closing

import win32file
import win32pipe

from farm.errors import FarmError
from farm.images.oci.engine import engine_errors, local_engine
from farm.sandboxes.docker.stream import Stream

NAME = r"\\.\pipe\engine"


def answer(pipe):
    """One request. `cat` answers only when its input has ended."""
    win32pipe.ConnectNamedPipe(pipe)
    request = win32file.ReadFile(pipe, 1 << 16)[1]
    if b"/version" in request:
        body = b'{"ApiVersion": "1.47"}'
        reply = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    else:
        win32file.WriteFile(pipe, b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
        typed = b"".join(iter(lambda: win32file.ReadFile(pipe, 1 << 16)[1], b""))
        reply = struct.pack(">BxxxL", 1, len(typed)) + typed
    win32file.WriteFile(pipe, reply)
    win32file.FlushFileBuffers(pipe)
    pipe.Close()


def listen():
    kind = win32pipe.PIPE_TYPE_MESSAGE | win32pipe.PIPE_READMODE_MESSAGE
    pipe = win32pipe.CreateNamedPipe(NAME, win32pipe.PIPE_ACCESS_DUPLEX, kind, 2, 1 << 16, 1 << 16, 0, None)
    thread = threading.Thread(target=answer, args=[pipe], daemon=True)
    thread.start()
    return thread


def refusal(work):
    try:
        with engine_errors("go on"):
            work()
    except FarmError as error:
        return error.message


os.environ["DOCKER_HOST"] = "npipe:////./pipe/engine"
answering = listen()
api = local_engine().api
answering.join()
answering = listen()
with closing(Stream(api.attach_socket("cat", {"stdin": 1, "stdout": 1, "stream": 1}))) as stream:
    stream.write(b"typed")
    stream.end_input()
    output = b"".join(stream.output()).decode()
    answering.join()
    hung_up = refusal(lambda: stream.write(b"late"))
faults = [hung_up, refusal(lambda: stream.write(b"closed")), refusal(api.info)]
print(json.dumps({"output": output, "faults": faults}))
