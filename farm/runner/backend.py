"""`backend SPECIFICATION`: call a PEP 517 backend in the prepared environment."""

import importlib
import json
import os
import sys
import traceback
from typing import Any, Dict, List

from .places import Failure, Places

# Backends otherwise build in a folder with a random name, which gets into binaries and cache keys.
_BUILD_FOLDER_SETTING = {"mesonpy": "build-dir", "scikit_build_core.build": "build-dir"}


def main(places: Places, arguments: List[str]) -> int:
    wanted = json.loads(arguments[0])
    name, settings = wanted["backend"], wanted["settings"]
    if name in _BUILD_FOLDER_SETTING:
        settings.setdefault(_BUILD_FOLDER_SETTING[name], places.root + "/build")
    sys.path[:0] = map(os.path.abspath, wanted["path"])
    module, _, attributes = name.partition(":")
    try:
        backend: Any = importlib.import_module(module)
    except ImportError as error:
        traceback.print_exc()
        raise Failure(f"the backend {name} cannot be imported ({error}); add it to build.requires") from None
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    if module == "setuptools.build_meta":
        from .parallel_setuptools import compile_in_parallel

        compile_in_parallel()
    try:
        backend.build_wheel(places.out, settings or None)
    except (Exception, SystemExit):
        _mention_missing_requirements(places, backend, settings)
        raise
    return 0


def _mention_missing_requirements(places: Places, backend: Any, settings: Dict[str, Any]) -> None:
    """A backend may want more than pyproject.toml says. Only what is locked is installed."""
    import re
    import shutil

    try:
        asked = backend.get_requires_for_build_wheel(settings or None)
    except (Exception, SystemExit):
        return
    have = {pin.split("-")[0].lower() for pin in places.read("job")["requirements"]}
    names = {text: re.sub(r"[-.]", "_", re.split(r"[^\w.-]", text)[0]).lower() for text in asked}
    missing = [text for text, name in names.items() if name not in have and not shutil.which(name)]
    if missing:
        places.leave_reason(f"build failed, and the backend also asks for {missing}; add to build.requires")
