"""The cache server's answers, its tokens and its size cap."""

import base64
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from farm.cache.disk import Disk, Usage
from farm.cache.server import embedded
from farm.errors import Refused
from tests.cache.client import KEY, Client, noise, served
from tests.rigs.files import sha256
from tests.rigs.servers import is_listening
from tests.rigs.waiting import wait_until


@pytest.fixture
def cache(tmp_path):
    with served(tmp_path) as client:
        yield client


@pytest.mark.parametrize("size", [3, 16 << 10, 5 << 20])
@pytest.mark.parametrize("kind", ["ac", "cas"])
def test_an_entry_is_stored_served_and_deleted(cache, tmp_path, kind, size):
    content = b"\xcc\xac\x01" + noise(size - 3)
    path = f"/team/image/{kind}/{sha256(content)}"
    missing = cache.ask("GET", path)
    assert (missing.status, missing.version, missing.getheader("Content-Length")) == (404, 11, "0")
    assert [cache.status("PUT", path, content) for _ in range(2)] == [200, 200]
    assert cache.ask("GET", path).content == content
    assert cache.ask("HEAD", path).getheader("Content-Length") == str(size)
    assert Disk(tmp_path, 0).usage().entries == 1
    assert [cache.status(method, path) for method in ("DELETE", "DELETE", "HEAD")] == [200, 404, 404]
    assert Disk(tmp_path, 0).usage() == Usage(size=0, entries=0)


def test_prefixes_share_blobs_but_not_results(cache):
    assert cache.status("GET", "/other" + cache.upload(b"blob")) == 200
    cache.ask("PUT", f"/gcc-13/ac/{KEY}", b"result")
    statuses = [cache.status("GET", f"{prefix}/ac/{KEY}") for prefix in ("/gcc-13", "/gcc-14", "")]
    assert statuses == [200, 404, 404]


def test_a_prefix_is_never_a_path(tmp_path):
    with served(tmp_path / "cache") as cache:
        assert cache.status("PUT", f"/../%2e%2e/{'x' * 300}/ac/{KEY}", b"result") == 200
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


def test_the_empty_blob_is_always_there(cache):
    assert cache.status("GET", f"/cas/{sha256(b'')}") == 200
    assert cache.ask("GET", cache.upload(b"")).content == b""


@pytest.mark.parametrize("path", ["/", "/cas/abc", f"/cas/{KEY.upper()}", f"/other/{KEY}", "/cas/../usage"])
def test_other_paths_are_explained(cache, path):
    reply = cache.ask("GET", path)
    assert (reply.status, b"PREFIX/cas/SHA256" in reply.content) == (400, True)


def test_a_blob_must_match_its_digest(cache, tmp_path):
    path = cache.upload(b"right")
    assert cache.status("PUT", path, b"wrong") == 400
    assert cache.ask("GET", path).content == b"right"
    assert list((tmp_path / "incoming").iterdir()) == []


def test_only_a_blob_may_come_without_a_length(cache):
    assert cache.status("PUT", f"/cas/{sha256(b'ab')}", iter([b"a", b"b"])) == 200
    assert cache.status("PUT", f"/ac/{KEY}", iter([b"a", b"b"])) == 411


def send_half(cache):
    connection = socket.create_connection(("127.0.0.1", cache.port))
    head = f"PUT /ac/{KEY} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer writer\r\nContent-Length: 99\r\n\r\n"
    connection.sendall(head.encode() + b"half")
    return connection


def start_upload(cache, folder):
    connection = send_half(cache)
    wait_until(lambda: list(folder.glob("incoming/*")), "the upload starts")
    return connection


def test_a_broken_upload_replaces_nothing(cache, tmp_path):
    cache.ask("PUT", f"/ac/{KEY}", b"whole")
    with start_upload(cache, tmp_path):
        assert cache.ask("GET", f"/ac/{KEY}").content == b"whole"
    wait_until(lambda: not list(tmp_path.glob("incoming/*")), "the half is removed")
    assert cache.ask("GET", f"/ac/{KEY}").content == b"whole"


def test_a_silent_client_is_dropped(cache, monkeypatch):
    monkeypatch.setattr("farm.cache.server._SILENCE_SECONDS", 0.01)
    with send_half(cache) as connection:
        assert connection.recv(12) == b"HTTP/1.1 400"
    assert cache.status("GET", f"/ac/{KEY}") == 404


def test_the_server_stops_silently_though_a_client_has_stalled(tmp_path, capfd):
    with served(tmp_path) as cache:
        connection = start_upload(cache, tmp_path)
    with connection:
        assert not is_listening(cache.port)
    wait_until(lambda: not list(tmp_path.glob("incoming/*")), "the half is removed")
    assert capfd.readouterr() == ("", "")


def test_no_native_thread_outlives_the_server(tmp_path, monkeypatch):
    """One that did would abort the process now and then, as Python exits."""
    monkeypatch.setattr("farm.cache.server._GRACE_SECONDS", 60)
    before = {thread.id for thread in psutil.Process().threads()}
    for _ in range(20):
        with served(tmp_path) as cache:
            cache.ask("GET", cache.upload(bytes(1 << 20)))
        assert {thread.id for thread in psutil.Process().threads()} <= before


def test_a_port_is_not_shared_but_can_be_used_again(tmp_path):
    with served(tmp_path) as first:
        path = first.upload(b"blob")
        with pytest.raises(Refused, match="Choose a free port"), served(tmp_path, port=first.port):
            pass
    with served(tmp_path, port=first.port) as second:
        assert second.status("GET", path) == 200


@pytest.mark.parametrize(
    ("authorization", "reading", "writing"),
    [
        ("bearer writer", 200, 200),
        ("Basic " + base64.b64encode(b"anyone:writer").decode(), 200, 200),
        ("Bearer reader", 200, 403),
        ("Basic " + base64.b64encode(b"me:???>>>???").decode(), 200, 403),
        ("Basic " + base64.urlsafe_b64encode(b"me:???>>>???").decode(), 200, 403),
        ("Basic " + base64.b64encode(b"writer:").decode(), 401, 401),
        ("Basic x", 401, 401),
        ("Bearer write", 401, 401),
        ("Bearer \xe9", 401, 401),
        ("Bearer", 401, 401),
        ("", 401, 401),
    ],
)
def test_tokens(cache, authorization, reading, writing):
    path, client = cache.upload(b"blob"), Client(cache.port, authorization)
    assert [client.status("GET", where) for where in (path, "/metrics", "/stats")] == [reading] * 3
    assert [client.status("PUT", path, b"blob"), client.status("DELETE", path)] == [writing] * 2
    assert client.status("GET", "/health") == 200


def test_a_token_in_both_lists_only_reads_and_an_empty_one_is_none(tmp_path):
    with embedded(tmp_path, max_size=1 << 20, write_tokens=["both", ""], read_tokens=["both"]) as port:
        statuses = [Client(port, sent).status("PUT", f"/ac/{KEY}", b"x") for sent in ("Bearer both", "")]
    assert statuses == [403, 401]


def test_a_large_upload_hears_why_it_was_refused(tmp_path):
    with served(tmp_path, max_size=1 << 20) as cache:
        kept, large = cache.upload(b"kept"), bytes(20 << 20)
        assert cache.status("PUT", f"/cas/{sha256(large)}", large) == 413
        assert cache.status("PUT", f"/cas/{sha256(large)}", iter([large])) == 413
        assert Client(cache.port, "Bearer reader").status("PUT", f"/ac/{KEY}", large) == 403
        assert cache.status("GET", kept) == 200


def test_the_least_recently_used_go_first(tmp_path):
    with served(tmp_path, max_size=1_000_000) as cache:
        paths = [cache.upload(noise(200_000)) for _ in range(4)]
        cache.ask("GET", paths[0])
        paths.append(cache.upload(noise(200_000)))
        assert [cache.status("HEAD", path) for path in paths] == [200, 404, 200, 200, 200]


@pytest.mark.parametrize("counter", [b"", b"nonsense", b"-5 -5", b"999999999999 7"])
def test_a_damaged_counter_mends_itself(cache, tmp_path, counter):
    cache.upload(b"one")
    (tmp_path / "usage").write_bytes(counter)
    cache.upload(b"two")
    assert Disk(tmp_path, 0).usage() == Usage(size=8192, entries=2)


def test_parallel_uploads_of_one_blob_count_once(cache, tmp_path):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(cache.upload, [bytes(2 << 20)] * 16))
    assert Disk(tmp_path, 0).usage() == Usage(size=2 << 20, entries=1)


def test_metrics_count_what_happened(cache):
    cache.ask("GET", cache.upload(b"blob"))
    cache.ask("GET", f"/ac/{KEY}")
    assert {
        'farm_cache_requests_total{kind="cas",method="GET",status="200"} 1',
        'farm_cache_requests_total{kind="ac",method="GET",status="404"} 1',
        "# TYPE farm_cache_sent_bytes_total counter",
        "farm_cache_sent_bytes_total 4",
        "farm_cache_entries 1",
    } <= set(cache.ask("GET", "/metrics").content.decode().splitlines())
