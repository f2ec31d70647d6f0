"""Matrices for tests/projects/tiny, and the smallest image that can build it."""

import json
from functools import cache

from farm.images.catalog import Catalog
from tests.rigs.cli import PROJECTS
from tests.rigs.images import PLATFORM

MAKE = "python make_wheel.py"
IMPORT = "[test]\nrun = 'python -c \"import tiny\"'\n"
"""A `[test]` table."""


def script(farm, run=MAKE, rest="", axes="", **options):
    """Take the project, with the script recipe. `rest` may start with further settings of [build]."""
    farm.use("tiny")
    return farm.matrix(f'{axes}\n[build]\nrecipe = "script"\nrun = {json.dumps(run)}\n{rest}', **options)


@cache
def tiny_image():
    """It has Python 3.12, bash and coreutils."""
    return Catalog(PROJECTS / "tiny-image").locked("tiny", PLATFORM)


def in_tiny_image(farm, run=MAKE, rest="", axes="", image="tiny"):
    """As `script`, for tests of other machines."""
    return script(farm.use("tiny-image"), run, f'image = "{image}"\nrepair = false\n{rest}', axes)
