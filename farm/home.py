"""The two folders that the farm keeps outside any project."""

import os
from pathlib import Path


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
