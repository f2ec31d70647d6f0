"""The example with a large C++ core, here and with bare `bazel build`, in Docker on one image."""

import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import PYTHONS, Row, built_image, farm, medians, timed, write_project
from farm.images.catalog import Catalog
from tests.rigs.programs import ROOT
from tests.rigs.servers import cache_server

FILES = 290
CACHED_ROUNDS = 3
UNIT = """#include <algorithm>
#include <map>
#include <string>
#include <vector>

int unit_{n}(const std::vector<std::string>& words) {{
  std::map<std::string, int> counts;
  for (const auto& word : words) counts[word] += {n};
  return static_cast<int>(counts.size());
}}
"""
# Only Bazel is on the clock: neither the container's start nor the copy of the source.
BARE = 'cp -r /source /build/src && cd /build/src && TIMEFORMAT="took %R" && { time "$@"; } 2>&1'


def measure(scratch: Path) -> Iterator[Row]:
    project, home, token = _project(scratch), scratch / "home", secrets.token_hex(16)
    matrix = '[build]\nrecipe = "bazel"\ntargets = ["//:wheel"]\nflags = ["--define=python={python}"]\n'
    (scratch / "token").write_text(token)
    built_image()
    with cache_server(scratch, f"--dir={scratch}/cache", f"--token-file={scratch}/token") as (port, _):
        write_project(project, matrix, f'[cache]\nurl = "http://127.0.0.1:{port}"\ntoken_env = "TOKEN"\n')
        cold = farm(project, home, "submit", TOKEN=token)[0]
        bare = [_bare(project, python, [])[0] for python in PYTHONS]
        work = f"Bazel, four Pythons, empty caches; one bare build takes {min(bare):.0f} s"
        yield Row(work, cold, sum(bare), "four bare builds", at_most=0.45)

        rounds = []
        for _ in range(CACHED_ROUNDS):
            seconds, run = farm(project, home, "submit", "--rebuild", "--only=cp312-*", TOKEN=token)
            theirs, hits = _bare(project, "3.12", _same_cache(port, token))
            cache = run["cells"][0]["cache"]
            # The bare build finds its Python elsewhere, so it may miss the few actions that name it.
            assert cache["misses"] == 0 and min(hits, cache["hits"]) >= FILES, (cache, hits)  # noqa: PT018
            rounds.append((seconds, theirs))
        ours, theirs = medians(rounds)
        yield Row(
            f"Bazel, one cell, all {cache['hits']} actions cached", ours, theirs, "bare Bazel", at_most=1.0
        )


def _project(scratch: Path) -> Path:
    project = Path(shutil.copytree(ROOT / "examples/bazel-cuda", scratch / "project"))
    for number in range(FILES):
        (project / f"core/unit_{number}.cc").write_text(UNIT.format(n=number))
    build = project / "core/BUILD"
    build.write_text(re.sub(r"srcs = \[.*?\]", 'srcs = glob(["*.cc"])', build.read_text(), flags=re.DOTALL))
    return project


def _same_cache(port: int, token: str) -> list[str]:
    """Only the flags that it takes to find the farm's entries."""
    identity, image = built_image()["identity"], Catalog(ROOT).locked("linux", "linux_x86_64")
    variables = [f"FARM_IMAGE={identity}", f"PATH={image.env['PATH']}"]
    return [
        f"--remote_cache=http://127.0.0.1:{port}/bazel-{identity}",
        f"--remote_header=Authorization=Bearer {token}",
        f"--remote_default_exec_properties=cache-silo-key={identity}",
        "--incompatible_strict_action_env",
        "--repo_env=PATH",
        *(f"--{flag}={variable}" for flag in ("action_env", "host_action_env") for variable in variables),
    ]


def _bare(project: Path, python: str, flags: list[str]) -> tuple[float, int]:
    tag = f"cp{python.replace('.', '')}"
    path = f"/opt/python/{tag}-{tag}/bin:/opt/toolchain/bin:/usr/bin:/bin"
    container = [
        "docker",
        "run",
        "--rm",
        "--network=host",
        "-v",
        f"{project}:/source:ro",
        "-v",
        "/build",
        "-v",
        "/tmp",
    ]
    container += ["-e", f"PATH={path}", "-e", f"FARM_PYTHON={python}", "-e", "HOME=/build", "-e", "USER=root"]
    bazel = [
        "bazel",
        "--output_user_root=/build/bazel",
        "build",
        "//:wheel",
        f"--define=python={python}",
        *flags,
    ]
    _, out = timed([*container, built_image()["docker"], "bash", "-c", BARE, "bash", *bazel], project)
    hits = re.search(r"(\d+) remote cache hit", out)
    return float(re.findall(r"took ([\d.]+)", out)[-1]), int(hits[1]) if hits else 0
