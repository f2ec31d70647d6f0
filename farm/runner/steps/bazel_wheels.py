"""`bazel_wheels EVENTS`: copy the wheels among the built targets' outputs to the output folder."""

import json
import os
import shutil
from typing import Any, Dict, Iterator, List
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ..places import Failure, Places


def main(places: Places, arguments: List[str]) -> int:
    _keep_figures(arguments[0], places.reports + "/bazel.events.json")
    found = set()
    for path in _outputs(arguments[0]):
        if os.path.isdir(path):
            found |= {os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names}
        found.add(path)
    for path in sorted(path for path in found if path.endswith(".whl")):
        target = os.path.join(places.out, os.path.basename(path))
        if os.path.exists(target):
            raise Failure(f"two outputs are named {os.path.basename(path)}; build only one of them")
        shutil.copyfile(path, target)
    return 0


def _keep_figures(events_file: str, target: str) -> None:
    """The other events repeat Bazel's options and environment, with the cache's token and any secret."""
    with open(events_file, "rb") as events, open(target, "wb") as kept:
        for line in events:
            if {"buildMetrics", "buildToolLogs"} & set(json.loads(line.decode("utf-8", "replace"))["id"]):
                kept.write(line)


def _outputs(events_file: str) -> Iterator[str]:
    sets: Dict[str, Dict[str, Any]] = {}
    wanted: List[Dict[str, str]] = []
    root = os.getcwd()
    with open(events_file, encoding="utf-8", errors="surrogateescape") as events:
        for event in map(json.loads, events):
            if "namedSetOfFiles" in event:
                sets[event["id"]["namedSet"]["id"]] = event["namedSetOfFiles"]
            root = event.get("workspaceInfo", {}).get("localExecRoot", root)
            for group in event.get("completed", {}).get("outputGroup", []):
                wanted += group.get("fileSets", [])
    while wanted:
        files = sets.pop(wanted.pop()["id"], {})
        wanted += files.get("fileSets", [])
        for file in files.get("files", []):
            uri = urlsplit(file.get("uri", ""))
            if uri.scheme == "file" and "pathPrefix" not in file:
                yield url2pathname(uri.path)
            else:
                yield os.path.join(root, *file.get("pathPrefix", []), file["name"])
