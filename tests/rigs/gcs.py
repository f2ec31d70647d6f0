"""A stand-in for the parts of Google Cloud Storage's JSON API that the store uses, on the wire."""

import base64
import itertools
import json
import re
import secrets
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c
import pytest

from tests.rigs.servers import HttpHandler, HttpServer, in_a_thread

# Far below the real limits, so that a client which does not ask again is found out.
PAGE = 100
REWRITE_STEP = 4 << 20


class Failure(Exception):
    """An HTTP status and its message."""


@dataclass
class Upload:
    resource: dict
    query: dict
    content: bytearray = field(default_factory=bytearray)


class Gcs(HttpServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(Handler)
        self.buckets = {}
        self.uploads = {}
        self.generations = itertools.count(1_700_000_000_000_000)
        self.lock = threading.Lock()

    def new_bucket(self):
        """The URL of an empty bucket."""
        name = f"wheels-{secrets.token_hex(4)}"
        self.buckets[name] = {}
        return f"gs://{name}"

    def objects(self, bucket):
        if bucket not in self.buckets:
            raise Failure(404, "The specified bucket does not exist.")
        return self.buckets[bucket]

    def find(self, bucket, name, query):
        resource, content = self.objects(bucket).get(name, (None, None))
        if resource is None or query.get("generation") not in (None, resource["generation"]):
            raise Failure(404, f"No such object: {bucket}/{name}")
        return resource, content

    def check_condition(self, bucket, name, query):
        current, _ = self.objects(bucket).get(name, ({"generation": "0"}, None))
        if query.get("ifGenerationMatch") not in (None, current["generation"]):
            raise Failure(412, "At least one of the pre-conditions you specified did not hold.")

    def create(self, bucket, given, query, content):
        self.check_condition(bucket, given["name"], query)
        checksum = base64.b64encode(google_crc32c.Checksum(content).digest()).decode()
        if given.get("crc32c", checksum) != checksum:
            raise Failure(400, "Provided CRC32C doesn't match calculated CRC32C.")
        resource = given | {
            "bucket": bucket,
            "size": str(len(content)),
            "crc32c": checksum,
            "generation": str(next(self.generations)),
            "updated": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        }
        self.objects(bucket)[given["name"]] = resource, content
        return resource


class Handler(HttpHandler):
    def respond(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        self.body = self.read_body()
        routes = {
            "GET /storage/v1/b/*/o": self.listing,
            "GET /storage/v1/b/*/o/*": self.describe,
            "DELETE /storage/v1/b/*/o/*": self.delete,
            "POST /storage/v1/b/*/o/*/rewriteTo/b/*/o/*": self.rewrite,
            "GET /download/storage/v1/b/*/o/*": self.download,
            "POST /upload/storage/v1/b/*/o": self.insert,
            "PUT /upload/storage/v1/b/*/o": self.append,
        }
        try:
            for route, method in routes.items():
                if match := re.fullmatch(route.replace("*", "([^/]+)"), f"{self.command} {url.path}"):
                    with self.server.lock:
                        status, headers, body = method(*map(unquote, match.groups()))
                    break
            else:
                raise Failure(400, f"The stand-in has no {self.command} {url.path}")
        except Failure as failure:
            status, message = failure.args
            headers, body = {}, {"error": {"code": status, "message": message}}
        if isinstance(body, dict):
            headers, body = {"Content-Type": "application/json"}, json.dumps(body).encode()
        self.send(status, body, headers)

    do_GET = do_PUT = do_POST = do_DELETE = respond

    def listing(self, bucket):
        prefix, objects, found = self.query.get("prefix", ""), self.server.objects(bucket), {}
        for name in sorted(name for name in objects if name.startswith(prefix)):
            head, slash, _ = name.removeprefix(prefix).partition("/")
            if slash and self.query.get("delimiter"):
                found[f"{prefix}{head}/"] = None
            else:
                found[name] = objects[name][0]
        rest = [name for name in found if name > self.query.get("pageToken", "")]
        names = rest[: min(PAGE, int(self.query.get("maxResults", PAGE)))]
        page = {
            "items": [found[name] for name in names if found[name]],
            "prefixes": [name for name in names if not found[name]],
            "nextPageToken": names[-1] if names != rest else None,
        }
        return 200, {}, {key: value for key, value in page.items() if value}

    def describe(self, bucket, name):
        return 200, {}, self.server.find(bucket, name, self.query)[0]

    def delete(self, bucket, name):
        self.server.find(bucket, name, self.query)
        del self.server.objects(bucket)[name]
        return 204, {}, b""

    def rewrite(self, bucket, name, to_bucket, to_name):
        resource, content = self.server.find(bucket, name, {})
        done = min(len(content), int(self.query.get("rewriteToken", 0)) + REWRITE_STEP)
        reply = {
            "totalBytesRewritten": str(done),
            "objectSize": str(len(content)),
            "done": done == len(content),
        }
        if not reply["done"]:
            return 200, {}, reply | {"rewriteToken": str(done)}
        copy = self.server.create(to_bucket, resource | {"name": to_name}, self.query, content)
        return 200, {}, reply | {"resource": copy}

    def download(self, bucket, name):
        resource, content = self.server.find(bucket, name, self.query)
        headers = {
            "Content-Type": resource["contentType"],
            "X-Goog-Generation": resource["generation"],
            "X-Goog-Hash": f"crc32c={resource['crc32c']}",
        }
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return 200, headers, content
        start, end = int(span[1]), min(int(span[2] or len(content)), len(content) - 1)
        if start >= len(content):
            raise Failure(416, "Request range not satisfiable")
        return (
            206,
            headers | {"Content-Range": f"bytes {start}-{end}/{len(content)}"},
            content[start : end + 1],
        )

    def insert(self, bucket):
        if self.query["uploadType"] == "resumable":
            resource = json.loads(self.body) | {"contentType": self.headers["X-Upload-Content-Type"]}
            self.server.check_condition(bucket, resource["name"], self.query)
            self.server.uploads[ticket := secrets.token_hex(8)] = Upload(resource, self.query)
            return 200, {"Location": f"http://{self.headers['Host']}{self.path}&upload_id={ticket}"}, b""
        parts = self.body.split(b"\r\n--" + self.headers.get_boundary().encode())
        (_, described), (head, content) = (part.split(b"\r\n\r\n", 1) for part in parts[:2])
        resource = json.loads(described) | {"contentType": head.partition(b": ")[2].decode()}
        return 200, {}, self.server.create(bucket, resource, self.query, content)

    def append(self, bucket):
        upload = self.server.uploads[self.query["upload_id"]]
        start, total = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", self.headers["Content-Range"]).groups()
        upload.content[int(start) :] = self.body
        if len(upload.content) < int(total):
            return 308, {"Range": f"bytes=0-{len(upload.content) - 1}"}, b""
        del self.server.uploads[self.query["upload_id"]]
        return 200, {}, self.server.create(bucket, upload.resource, upload.query, bytes(upload.content))


@pytest.fixture
def gcs():
    with in_a_thread(Gcs()) as server:
        yield server
