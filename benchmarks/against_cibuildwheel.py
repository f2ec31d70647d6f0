"""Brotli and MarkupSafe for four Pythons, here and with cibuildwheel, in Docker on one image."""

import shutil
import statistics
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from uv import find_uv_bin

from benchmarks.bench import PYTHONS, Row, built_image, farm, medians, timed, write_project
from farm.downloads import download
from farm.inputs.package_index import PackageIndex
from farm.inputs.requirements.resolve import resolve
from farm.inputs.requirements.wheelhouse import fetch
from tests.rigs.programs import ROOT

PEER = "cibuildwheel==4.4.0"
PEER_IMAGE = "wheelfarm-benchmark/cibuildwheel"
SHORT_ROUNDS = 3
# cibuildwheel is spared what we have to do on the clock: resolving and installing requirements.
PEER_DOCKERFILE = """
FROM {image}
COPY wheels /wheels
RUN for python in /opt/python/*/bin/python; do $python -m pip install --no-index --no-deps /wheels/*; done \\
 && ln -s cp310-cp310 /opt/python/cp39-cp39
"""


def measure(scratch: Path) -> Iterator[Row]:
    with _peer(scratch) as peer:
        markupsafe = _sdist(scratch, "markupsafe", "3.0.3")
        rounds = []
        for number in range(SHORT_ROUNDS):
            (markupsafe / "release.lock").unlink(missing_ok=True)
            rounds.append((farm(markupsafe, scratch / f"empty{number}", "submit")[0], peer(markupsafe)))
        ours, theirs = medians(rounds)
        yield Row("MarkupSafe, four Pythons, empty caches", ours, theirs, "cibuildwheel", at_most=0.7)

        brotli, home = _sdist(scratch, "brotli", "1.1.0"), scratch / "home"
        cold = farm(brotli, home, "submit")[0]
        yield Row("Brotli, four Pythons, empty caches", cold, peer(brotli), "cibuildwheel", at_most=0.5)
        with (brotli / "c/dec/decode.c").open("a") as source:
            source.write("\nint brotli_benchmark_change(void) { return 1; }\n")
        changed, theirs = farm(brotli, home, "submit")[0], peer(brotli)
        yield Row("The same, one C file changed", changed, theirs, "cibuildwheel", at_most=0.15)
        # cibuildwheel keeps nothing between runs, so its last time holds for this too.
        unchanged = statistics.median(farm(brotli, home, "submit")[0] for _ in range(SHORT_ROUNDS))
        yield Row("The same, nothing changed", unchanged, theirs, "cibuildwheel", at_most=0.015)


def _sdist(scratch: Path, name: str, version: str) -> Path:
    file = next(file for file in PackageIndex().files(name) if file.is_sdist and file.version == version)
    download(file.url, scratch / file.name, str(file.sha256))
    with tarfile.open(scratch / file.name) as archive:
        archive.extractall(scratch, filter="data")
    project = scratch / file.name.removesuffix(".tar.gz")
    write_project(project)
    return project


@contextmanager
def _peer(scratch: Path) -> Iterator:
    venv = scratch / "cibuildwheel"
    timed([find_uv_bin(), "venv", venv], ROOT)
    timed([find_uv_bin(), "pip", "install", "--system-certs", "--python", venv, PEER], ROOT)
    context, index = scratch / "image", PackageIndex()
    (context / "wheels").mkdir(parents=True)
    pins = resolve(
        ["build", "setuptools", "wheel"], python="3.11", platform="linux_x86_64", glibc=None, index=index
    )
    for wheel in fetch(pins, index=index):
        shutil.copy(wheel, context / "wheels")
    (context / "Dockerfile").write_text(PEER_DOCKERFILE.format(image=built_image()["docker"]))
    (scratch / "empty.toml").write_text("[tool.cibuildwheel]\n")
    timed(["docker", "build", "--network=none", "--tag", PEER_IMAGE, "."], context, DOCKER_BUILDKIT="0")

    def build(project: Path) -> float:
        out = scratch / "wheelhouse"
        shutil.rmtree(out, ignore_errors=True)
        seconds, _ = timed(
            [venv / "bin/cibuildwheel", "--config-file", scratch / "empty.toml", "--output-dir", out],
            project,
            CIBW_BUILD=" ".join(f"cp{python.replace('.', '')}-manylinux_x86_64" for python in PYTHONS),
            CIBW_MANYLINUX_X86_64_IMAGE=PEER_IMAGE,
            CIBW_BUILD_FRONTEND="build; args: --no-isolation",
            CIBW_AUDIT_COMMAND="",
        )
        assert len(list(out.glob("*.whl"))) == len(PYTHONS)
        return seconds

    try:
        yield build
    finally:
        timed(["docker", "rmi", PEER_IMAGE], ROOT)
