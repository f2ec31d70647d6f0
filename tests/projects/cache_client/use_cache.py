"""Send a blob of each given size to the job's cache and fetch it again, many at once as Bazel does."""

import hashlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import Request, urlopen

server = json.loads(Path("/farm/job/attempt.json").read_bytes())["cache"]["bazel"]


def ask(url, **more):
    return urlopen(Request(url, headers={"Authorization": server["authorization"]}, **more)).read()


def there_and_back(size):
    blob = os.urandom(int(size))
    url = f"{server['url']}/any/cas/{hashlib.sha256(blob).hexdigest()}"
    ask(url, data=blob, method="PUT")
    return ask(url) == blob


print("blobs:", sum(ThreadPoolExecutor(16).map(there_and_back, sys.argv[1:])))
