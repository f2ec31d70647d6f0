"""Small runs whose builds wait until the test lets them go."""

import tomllib

import pytest

from tests.rigs.tiny import MAKE, in_tiny_image

HOLD = "echo held-$FARM_N; until test -e /farm/downloads/go; do sleep 0.2; done"


def prepare(farm, config, cells=1, hold=False, rest=""):
    """With `hold`, a list of cells may name those that wait."""
    farm.write("config.toml", f'{config}[cache]\nmode = "off"\n')
    build = f"{MAKE} --text $FARM_N"
    waiting = "|".join(map(str, hold)) if isinstance(hold, list) else "*"
    run = [f"case $FARM_N in {waiting}) {HOLD};; esac", build] if hold else [build]
    return in_tiny_image(farm, run, rest, f"n = {list(range(1, cells + 1))}")


def start_held(farm, *cells):
    process = farm.start("submit", "--json")
    farm.wait_for_log(process, *(f"held-{n}\n" for n in cells))
    return process


def has_passed(farm, n):
    status = farm("status", "latest", "--json", expect=None)
    return status.cells[f"cp312-cpu-{n}-linux_x86_64"]["status"] == "passed"


def fetched(farm):
    """The cells of the last run whose wheels the store gives back intact."""
    farm("fetch", "latest", "-o", farm.home.parent / "fetched", expect=None)
    return sorted(int(wheel.parent.name.split("-")[2]) for wheel in farm.home.parent.glob("fetched/*/*.whl"))


def pinned(farm):
    (image,) = tomllib.loads((farm.project / "release.lock").read_text())["machine_images"]
    return image


def only(kind):
    """For what the two clouds share to the last line, or what only one has."""
    return pytest.mark.parametrize("cloud", [kind], indirect=True)


def in_ci(kind):
    """The other cloud repeats it in the long tier. What differs between them is in test_launching.py."""
    kinds = [pytest.param(each, marks=[] if each == kind else pytest.mark.long) for each in ("ec2", "gce")]
    return pytest.mark.parametrize("cloud", kinds, indirect=True)
