"""What a run must not leave on this machine."""

import os
from pathlib import Path

import psutil

from farm.images.oci.engine import local_engine


def left_behind(farm, run):
    """The run's containers, volumes, processes and work folders."""
    found = [path.name for path in farm.home.glob("work/*")]
    for process in psutil.process_iter(["cmdline"]):
        if process.pid != os.getpid() and any(
            str(Path(farm.home, "work")) in a for a in process.info["cmdline"] or ()
        ):
            found.append(process.pid)
    if client := local_engine():
        ours = {"label": f"wheelfarm-run={run}"}
        found += client.api.containers(all=True, filters=ours) + (
            client.api.volumes(filters=ours)["Volumes"] or []
        )
        client.close()
    return found
