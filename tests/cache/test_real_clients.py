"""Real programs on either side of the cache protocols."""

import json
import os
import subprocess

import grpc
import pytest

from tests.cache.client import noise, served
from tests.cache.messages import digest, field
from tests.rigs.programs import program

pytestmark = pytest.mark.real


def test_ccache_compiles_once(tmp_path):
    # Large enough, even compressed, to be sent from its file.
    (tmp_path / "a.c").write_text(f'const char noise[] = "{noise(600_000).hex()}";\n')
    argv = [program("ccache"), program("gcc"), "-c", "a.c", "-o"]
    with served(tmp_path / "cache") as cache:
        for machine, token in (("first", "writer"), ("second", "reader")):
            environment = {
                "PATH": os.environ["PATH"],
                "CCACHE_DIR": str(tmp_path / machine),
                "CCACHE_REMOTE_STORAGE": f"http://farm:{token}@127.0.0.1:{cache.port}/image|layout=bazel",
            }
            subprocess.run([*argv, f"{machine}.o"], cwd=tmp_path, env=environment, check=True)
        assert json.loads(cache.ask("GET", "/stats").content)["ac_hits"] == 2
    assert b"cache_miss\t0" in subprocess.check_output([argv[0], "--print-stats"], env=environment)
    assert (tmp_path / "first.o").read_bytes() == (tmp_path / "second.o").read_bytes()


def test_the_buildgrid_rig_is_a_cache(buildgrid):
    with grpc.insecure_channel(buildgrid.removeprefix("grpc://")) as channel:

        def call(method, request):
            return channel.unary_unary(f"/build.bazel.remote.execution.v2.{method}")(request, timeout=60)

        blob, action = digest(b"blob"), field(2, digest(b"action"))
        assert call("Capabilities/GetCapabilities", b"")
        call("ContentAddressableStorage/BatchUpdateBlobs", field(2, field(1, blob) + field(2, b"blob")))
        call("ActionCache/UpdateActionResult", action + field(3, field(6, blob)))
        assert field(6, blob) in call("ActionCache/GetActionResult", action)
