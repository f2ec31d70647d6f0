"""What the cluster says about a pod, in the farm's terms."""

from farm.sandboxes.pod.api import Json
from farm.shorten import shortened

# Reasons for a container's waiting that are no fault. Pulling a large image takes a while.
_UNDER_WAY = ("ContainerCreating", "PodInitializing")


def runs(pod: Json) -> bool:
    return "running" in _state(pod) and not ending(pod)


def was_killed_for_memory(pod: Json) -> bool:
    return bool(_state(pod).get("terminated", {}).get("reason") == "OOMKilled")


def ending(pod: Json) -> str | None:
    """Why the pod has ended or is about to. None while it waits or runs."""
    status = pod.get("status", {})
    if disruption := _condition(pod, "DisruptionTarget", "True"):
        return _words(disruption)
    if pod["metadata"].get("deletionTimestamp"):
        return "it was deleted"
    if status.get("phase") == "Failed" and status.get("reason"):
        return _words(status)
    if ended := _state(pod).get("terminated"):
        return f"{_words(ended)} (exit code {ended.get('exitCode')})"
    return f"its phase is {status['phase']}" if status.get("phase") in ("Failed", "Succeeded") else None


def lacks_a_node(pod: Json) -> str | None:
    unscheduled = _condition(pod, "PodScheduled", "False")
    return _words(unscheduled) if unscheduled else None


def lacks_a_container(pod: Json) -> str | None:
    waiting = _state(pod).get("waiting", {})
    return _words(waiting) if waiting and waiting.get("reason") not in _UNDER_WAY else None


def last_warning(events: list[Json]) -> str | None:
    """Of several, the newest that says more than that the kubelet is backing off."""
    ordered = sorted(events, key=lambda event: event.get("lastTimestamp") or "")
    telling = [event for event in ordered if not event.get("message", "").startswith("Error: ")]
    return _words((telling or ordered)[-1]) if ordered else None


def _state(pod: Json) -> Json:
    """A service mesh may have added containers."""
    statuses = pod.get("status", {}).get("containerStatuses", [])
    return next((status["state"] for status in statuses if status["name"] == "job"), {})


def _condition(pod: Json, kind: str, status: str) -> Json | None:
    conditions = pod.get("status", {}).get("conditions", [])
    return next((found for found in conditions if (found["type"], found["status"]) == (kind, status)), None)


def _words(said: Json) -> str:
    parts = filter(None, (said.get("reason"), said.get("message")))
    return shortened(" ".join(": ".join(parts).split()).rstrip("."), 1000)
