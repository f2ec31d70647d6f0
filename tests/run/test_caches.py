"""Real Bazel and ccache against the embedded cache and external ones, in health and in failure."""

import secrets
import shutil
import sys
from contextlib import closing, contextmanager

import pytest

from farm.config.lock import Lock
from tests.rigs.cli import Farm
from tests.rigs.engine import docker_engine, forget
from tests.rigs.files import sha256
from tests.rigs.proxy import Proxy
from tests.rigs.servers import cache_server, free_port, self_signed, serving
from tests.rigs.tiers import long_but
from tests.rigs.tiny import MAKE, script

pytestmark = pytest.mark.real

BOTH = [
    "bazel build //:twice && cat bazel-bin/twice.txt",
    "echo 'const char *who = WHO;' > who.c && gcc -DWHO='\"stock\"' -c who.c && strings who.o",
    f"{MAKE} --add bazel-bin/twice.txt who.o",
]


def project(farm, cache="", run=BOTH, rest=""):
    return script(farm.use("bazel_tiny"), run, rest).sandbox("bubblewrap", f"[cache]\n{cache}")


def hits(cell):
    return cell["cache"]["bazel"]["hits"], cell["cache"]["ccache"]["hits"]


@contextmanager
def team_cache(folder, *options):
    (folder / "write").write_text("write-token")
    (folder / "read").write_text("read-token")
    tokens = f"--token-file={folder}/write", f"--read-token-file={folder}/read"
    with cache_server(folder, f"--dir={folder}/cache", *tokens, *options) as (port, _):
        yield port


def test_two_images_with_different_compilers_at_one_path_share_no_entry(tmp_path):
    farm = project(Farm(tmp_path), rest="image = '{who}/Dockerfile'").sandbox("docker")
    matrix = farm.project / "release.toml"
    matrix.write_text(matrix.read_text().replace("[build]", 'who = ["first", "second"]\n[build]'))
    for who in ("first", "second"):
        # Neither the compiler's path nor its own file tells the two apart.
        farm.write(
            f"{who}/Dockerfile",
            f"""
            FROM wheelfarm/linux
            RUN echo '-UWHO -DWHO=\\"{who}\\"' > /flags && cd /opt/toolchain/bin && rm gcc \\
             && printf '#!/bin/sh\\nexec x86_64-conda-linux-gnu-gcc "$@" @/flags\\n' > gcc && chmod +x gcc
            """,
        )
    with docker_engine() as client:
        try:
            for who in ("first", "second"):
                cell = farm.submit("--only", f"*-{who}-*").cell
                assert hits(cell) == (0, 0)
                assert f'who = "{who}"' in farm.log()
                assert f"\n{who}\n" in farm.log()
            assert hits(farm.submit("--only", "*-first-*", "--rebuild").cell) == (2, 1)
        finally:
            forget(client, *(image.oci for image in Lock(matrix).load().images.values()))


def test_a_team_cache_over_tls_with_a_read_only_token_that_cannot_write(farm, tmp_path):
    certificate, key = self_signed(tmp_path, "DNS:localhost")
    with team_cache(tmp_path, f"--tls-cert={certificate}", f"--tls-key={key}") as port:
        table = f"url = 'https://localhost:{port}'\nca_file = '{certificate}'\ntoken_env = 'TOKEN'\n"
        assert "cache.token_env" in project(farm, table).submit(expect=2).err
        trusting = {"TOKEN": "read-token", "REQUESTS_CA_BUNDLE": str(certificate)}
        farm("doctor", env=trusting)
        project(farm, table.replace("ca_file", "# ca_file"))
        assert "cache.ca_file" in farm("doctor", env=trusting, expect=3).out
        project(farm, table).submit(env={"TOKEN": "read-token"})
        assert not list(tmp_path.glob("cache/cas/*/*"))
        project(farm, table, ["cat ~/.bazelrc", *BOTH])
        cold = farm.submit(env={"TOKEN": "write-token"}).cell
        assert (hits(cold), cold["notes"]) == ((0, 0), [])
        assert "write-token" not in farm.log()
        project(farm, f"{table}mode = 'read-only'\nuser = 'me'")
        warm = farm.submit("--rebuild", env={"TOKEN": "read-token"}).cell
        assert (hits(warm), warm["wheels"], warm["notes"]) == ((2, 1), cold["wheels"], [])
    assert {b"-token" in path.read_bytes() for path in farm.home.glob("store/**/*.json")} == {False}


def test_a_grpc_cache_serves_bazel_and_its_failure_costs_only_time(farm, buildgrid):
    with Proxy(int(buildgrid.rpartition(":")[2])) as proxy:
        project(farm, f"url = 'grpc://127.0.0.1:{proxy.port}'")
        cold, warm = farm.submit().cell, farm.submit("--rebuild").cell
        assert (hits(cold), hits(warm)) == ((0, 0), (2, 1))
        proxy.fail_after(0)
        without = farm.submit("--rebuild")
    assert without.cell["wheels"] == warm["wheels"] == cold["wheels"]
    assert "went on without the cache" in without.err


def test_a_cache_that_is_down_stops_a_build_only_if_it_is_required(farm):
    down = f"url = 'http://127.0.0.1:{free_port()}'\n"
    assert "went on without the cache" in project(farm, down, MAKE).submit().err
    cell = project(farm, f"{down}required = true", MAKE).submit("--rebuild", expect=3).cell
    assert (cell["status"], "the cache is required" in cell["reason"]) == ("error", True)
    assert "the cache is required" in farm("shell", "latest", "cp", "--", "true", expect=3).err


def test_a_failed_build_still_says_what_it_compiled(farm):
    cell = project(farm, run=[BOTH[1], "false"]).submit(expect=1).cell
    assert (cell["cache"]["ccache"]["misses"], cell["reason"]) == (1, "run failed with exit code 1")


def test_a_cache_that_is_full_costs_only_time(farm, tmp_path):
    with team_cache(tmp_path, "--max-size=1K") as port:
        project(farm, f"url = 'http://127.0.0.1:{port}'\ntoken_file = '{tmp_path}/write'")
        farm.write("BUILD", 'genrule(name = "twice", outs = ["twice.txt"], cmd = "seq 9999 > $@")')
        assert "went on without the cache" in farm.submit().err


def test_blobs_that_are_lost_in_the_middle_of_a_build_cost_only_time(farm, tmp_path, gate):
    """Bazel leaves a hit's output in the cache, and wants it only when the next action has changed."""
    with team_cache(tmp_path) as port:
        table = f"url = 'http://127.0.0.1:{port}'\ntoken_file = '{tmp_path}/write'"
        project(farm, table).submit()
        again = "sed -i 's/cat $< $</cat $</' BUILD && bazel build //:twice"
        again += " --experimental_remote_cache_eviction_retries=0"
        project(farm, table, ["bazel build //:twice", "echo now$((1+1))", gate.wait, again, MAKE])
        process = farm.start_until("now2")
        for folder in tmp_path.glob("cache/cas/*"):
            shutil.rmtree(folder)
        gate.open()
        assert "exit code 39" in farm.wait(process).cell["notes"][0]


@pytest.mark.parametrize("any_sandbox", long_but("docker", of=["bubblewrap", "docker"]), indirect=True)
def test_bazel_downloads_a_file_once_for_all_cells_of_a_machine(any_sandbox, tmp_path):
    content, port = secrets.token_bytes(16), free_port()
    (tmp_path / "served").mkdir()
    (tmp_path / "served/file").write_bytes(content)
    farm = script(any_sandbox, ["bazel build @file//file", MAKE])
    farm.write(".bazelrc", "common --noenable_bzlmod")
    farm.write("BUILD", "")
    farm.write(
        "WORKSPACE",
        f"""
        load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_file")
        http_file(
            name = "file",
            urls = ["http://127.0.0.1:{port}/file"],
            sha256 = "{sha256(content)}",
        )
        """,
    )
    with serving(
        [sys.executable, "-m", "http.server", "-b", "127.0.0.1", str(port)],
        port,
        tmp_path / "log",
        cwd=tmp_path / "served",
    ):
        farm.submit()
    assert (
        script(farm, ["bazel build @file//file", MAKE], python=["3.13"]).submit().cell["status"] == "passed"
    )


def test_the_source_goes_to_a_machine_once(tmp_path):
    farm = script(Farm(tmp_path).sandbox("docker"), python=["3.12", "3.13", "3.14"])
    # The engine remembers only its last 256 events, and those of other tests count too.
    wanted = {"type": "container", "event": ["extract-to-dir", "destroy"]}
    with docker_engine() as client, closing(client.api.events(filters=wanted, decode=True)) as events:
        inputs = f"{farm.submit().json['machines'][0]['name']}-inputs"
        actions = (event["Action"] for event in events if event["Actor"]["Attributes"]["name"] == inputs)
        assert [next(actions), next(actions)] == ["extract-to-dir", "destroy"]
