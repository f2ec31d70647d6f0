"""`farm cache serve` and `farm cache stats`."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest

from farm.cache.disk import Disk, Usage
from tests.cache.client import Client, noise, served
from tests.rigs.cli import Farm
from tests.rigs.disks import on_a_small_disk
from tests.rigs.files import sha256
from tests.rigs.servers import cache_server, self_signed
from tests.rigs.waiting import wait_until


@pytest.fixture(autouse=True)
def _environment(tmp_path, monkeypatch):
    monkeypatch.setenv("FARM_HOME", str(tmp_path))
    monkeypatch.setenv("FARM_CACHE_TOKEN", "writer")
    monkeypatch.delenv("FARM_CACHE_READ_TOKEN", raising=False)


@pytest.fixture
def farm_cache(tmp_path):
    return partial(Farm(tmp_path, FARM_HOME=str(tmp_path)), "cache", expect=None)


@contextmanager
def serve(tmp_path, *options, wrap=list):
    log = tmp_path / "log"
    with cache_server(tmp_path, *options, wrap=wrap) as (port, server):
        wait_until(lambda: f":{port}" in log.read_text(), "the server announces itself")
        yield Client(port)
    assert server.returncode == 0
    assert len(log.read_text().splitlines()) == 1


def test_serve_and_stats(farm_cache, tmp_path):
    assert json.loads(farm_cache("stats", "--json").out)["entries"] == 0
    (tmp_path / "readers").write_bytes(b"\xef\xbb\xbf# laptops\r\nfirst\r\n\r\nsecond\r\n")
    with serve(tmp_path, "--max-size=1M", "--read-token-file", tmp_path / "readers") as cache:
        path, reader = cache.upload(b"blob"), Client(cache.port, "Bearer second")
        assert (reader.status("GET", path), reader.status("DELETE", path)) == (200, 403)
        url = f"http://127.0.0.1:{cache.port}/prefix"
        stats = json.loads(farm_cache("stats", "--url", url, "--json").out)
        assert (stats["max_size"], stats["cas_hits"], stats["cas_uploads"]) == (1 << 20, 1, 1)
        (tmp_path / "wrong").write_text("wrong")
        denied = farm_cache("stats", "--url", url, "--token-file", tmp_path / "wrong")
        assert (denied.code, "does not accept the token" in denied.err) == (3, True)
    assert "Nothing answers" in farm_cache("stats", "--url", url).err
    assert farm_cache("stats").out.split()[2:] == ["size", "4.0", "KiB", "entries", "1"]


@pytest.mark.real
def test_tls(farm_cache, tmp_path):
    certificate, key = self_signed(tmp_path)
    with serve(tmp_path, "--tls-cert", certificate, "--tls-key", key) as cache:
        url = f"https://127.0.0.1:{cache.port}"
        assert "--ca" in farm_cache("stats", "--url", url).err
        assert farm_cache("stats", "--url", url, "--ca", certificate).code == 0


@pytest.mark.parametrize(
    ("arguments", "token", "named"),
    [
        (["serve"], "", "FARM_CACHE_TOKEN"),
        (["serve"], "a secret", "without spaces"),
        (["serve", "--token-file", "secret"], "", "--token-file"),
        (["serve", "--max-size", "lots"], "x", "--max-size"),
        (["serve", "--tls-cert", __file__], "x", "--tls-key"),
        (["serve", "--tls-cert", __file__, "--tls-key", __file__], "x", "PEM"),
        (["stats", "--url", "http://me:secret@127.0.0.1"], "x", "--url"),
    ],
)
def test_bad_input(farm_cache, monkeypatch, arguments, token, named):
    monkeypatch.setenv("FARM_CACHE_TOKEN", token)
    done = farm_cache(*arguments)
    assert (done.code, done.out) == (2, "")
    assert named in done.err
    assert "secret" not in done.err


@pytest.mark.real
def test_a_full_disk_refuses_the_upload_and_nothing_else(tmp_path):
    with serve(tmp_path, wrap=lambda argv: on_a_small_disk(tmp_path / "cache", argv)) as cache:
        kept, large = cache.upload(b"kept"), bytes(20 << 20)
        assert cache.status("PUT", f"/cas/{sha256(large)}", large) == 507
        assert cache.ask("GET", kept).content == b"kept"
        cache.upload(bytes(900_000))


def test_two_processes_share_a_folder_under_one_cap(tmp_path):
    folder, cap = tmp_path / "cache", 1 << 20
    with (
        serve(tmp_path, "--max-size=1M") as first,
        served(folder, cap) as second,
        ThreadPoolExecutor(8) as threads,
    ):
        assert second.status("GET", first.upload(bytes(16384))) == 200
        list(threads.map(lambda cache: cache.upload(noise(16384)), [first, second] * 150))
    sizes = [path.stat().st_size for path in folder.glob("cas/*/*")]
    assert cap * 0.8 < sum(sizes) <= cap
    assert Disk(folder, cap).usage() == Usage(sum(sizes), len(sizes))


def test_a_restart_applies_a_lower_cap_and_clears_old_uploads(tmp_path):
    with served(tmp_path / "cache") as cache:
        paths = [cache.upload(noise(600_000)) for _ in range(2)]
    abandoned = tmp_path / "cache/incoming" / ("0" * 32)
    abandoned.touch()
    os.utime(abandoned, (0, 0))
    with serve(tmp_path, "--max-size=1M") as cache:
        assert [cache.status("HEAD", path) for path in paths] == [404, 200]
    assert not abandoned.exists()
