"""The folders that the farm has outside any project."""

import os
from pathlib import Path

_INSTALLED = Path(__file__).resolve().parent / "shipped" / "images"
SHIPPED = _INSTALLED if _INSTALLED.is_dir() else _INSTALLED.parents[2] / "images"
"""The folder of the built-in definitions and their locks."""


def farm_home() -> Path:
    """Local state, the default store and the embedded cache."""
    if chosen := os.environ.get("FARM_HOME"):
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_data_path

    return user_data_path("wheelfarm", appauthor=False)


def farm_images() -> Path:
    """Downloads and assembled images. Everything here is named by its content, so homes can share it."""
    if chosen := os.environ.get("FARM_IMAGES"):
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_cache_path

    return user_cache_path("wheelfarm", appauthor=False)
