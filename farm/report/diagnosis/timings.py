"""What Bazel says about its time, in a log's closing lines, in its events and in its profile."""

import base64
import heapq
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from farm.recipes.bazel import processes as bazel_processes
from farm.report.diagnosis.json_stream import objects
from farm.report.text import printable

Timed = list[tuple[str, float]]

_NUMBER = rb"(\d{1,9}(?:[.,]\d{1,9})?)"
_ELAPSED = re.compile(rb"Elapsed time: " + _NUMBER + rb"s(?:, Critical Path: " + _NUMBER + rb"s)?")
_PROCESSES = re.compile(r"INFO: (\d[\d,]{0,12}) process(?:es)?([:.,][^\n]{0,500})")
_CHAIN_LINK = re.compile(r"^\s*(\d{1,9}(?:\.\d+)?) ?(m?s)\b.*? action '(.*)'", re.MULTILINE)
# What a field of an unexpected shape raises. Bazel's files differ from version to version.
_ODD_SHAPE = (AttributeError, KeyError, OverflowError, TypeError, ValueError)
_MEBIBYTE = 1024 * 1024


@dataclass
class Timings:
    elapsed: float | None = None
    critical_path: float | None = None
    preparation: float | None = None
    """The seconds before the first action: starting, fetching and analysis."""
    processes: int | None = None
    cache_hits: int | None = None
    executed: int | None = None
    peak_memory: int | None = None
    slowest: Timed = field(default_factory=list)
    chain: Timed = field(default_factory=list)

    def count(self, total: int, runners: dict[str, int]) -> None:
        self.processes = total
        self.cache_hits = bazel_processes.cache_hits(runners)
        self.executed = bazel_processes.executed(runners) if runners else total

    def count_from(self, text: str) -> None:
        if match := _PROCESSES.search(text):
            self.count(int(match[1].replace(",", "")), bazel_processes.by_runner(match[2]))


class ClosingLines:
    """Takes the blocks of a log in turn. Of several Bazel commands in it, the longest counts."""

    def __init__(self) -> None:
        self.timings = Timings()
        self._following = b""

    def feed(self, block: bytes) -> None:
        if self._following and len(self._following) < 2000:
            self._following += block[:2000]
        for match in _ELAPSED.finditer(block) if b"Elapsed time: " in block else ():
            elapsed, path = (float(text.replace(b",", b".")) if text else None for text in match.groups())
            if (elapsed or 0) >= (self.timings.elapsed or 0):
                self.timings = Timings(elapsed, path)
                self._following = block[match.end() - 1 : match.end() + 2000]

    def result(self) -> Timings:
        self.timings.count_from(self._following.partition(b"Elapsed time: ")[0].decode(errors="replace"))
        return self.timings


def from_events(events: Iterable[dict[str, Any]]) -> Timings:
    timings = Timings()
    for event in events:
        with suppress(*_ODD_SHAPE):
            if "buildMetrics" in event:
                _read_metrics(event["buildMetrics"], timings)
            for log in event.get("buildToolLogs", {}).get("log", ()):
                if "contents" in log:
                    _read_tool_log(
                        log["name"], base64.b64decode(log["contents"]).decode(errors="replace"), timings
                    )
    return timings


def _read_metrics(metrics: dict[str, Any], timings: Timings) -> None:
    times = metrics.get("timingMetrics", {})
    if "wallTimeInMs" in times:
        timings.elapsed = timings.elapsed or int(times["wallTimeInMs"]) / 1000
    if "criticalPathTime" in times:
        timings.critical_path = _seconds(times["criticalPathTime"].removesuffix("s"))
    if "actionsExecutionStartInMs" in times:
        timings.preparation = int(times["actionsExecutionStartInMs"]) / 1000
    elif "executionPhaseTimeInMs" in times:
        timings.preparation = max(int(times["wallTimeInMs"]) - int(times["executionPhaseTimeInMs"]), 0) / 1000
    summary = metrics.get("actionSummary", {})
    runners = {runner["name"]: int(runner.get("count", 0)) for runner in summary.get("runnerCount", ())}
    if "total" in runners:
        timings.count(runners.pop("total"), runners)


def _read_tool_log(name: str, text: str, timings: Timings) -> None:
    if name == "elapsed time":
        timings.elapsed = _seconds(text)
    elif name == "critical path":
        if match := re.match(r"Critical Path: ([\d.]+)s", text):
            timings.critical_path = _seconds(match[1])
        links = _CHAIN_LINK.findall(text)
        timings.chain = [
            (printable(what), float(n) / (1000 if unit == "ms" else 1)) for n, unit, what in links
        ]
    elif name == "process stats" and timings.processes is None:
        timings.count_from(f"INFO: {text}")


def _seconds(value: str | float) -> float:
    if not 0 <= (seconds := float(value)) < 1e10:
        raise ValueError(f"{value} is no length of time")
    return seconds


def from_profile(chunks: Iterable[bytes], keep: int) -> Timings:
    actions: list[tuple[float, str]] = []
    links: list[tuple[float, str]] = []
    first, last, first_action = float("inf"), float("-inf"), float("inf")
    path, memory = 0.0, 0
    for event in objects(chunks, inside="traceEvents"):
        try:
            if event.get("ph") == "C":
                if event["name"] == "Memory usage (total)":
                    memory = max(memory, int(float(event["args"]["system memory"]) * _MEBIBYTE))
            elif "dur" in event:
                start, seconds = event["ts"] / 1e6, _seconds(event["dur"] / 1e6)
                first, last = min(first, start), max(last, start + seconds)
                if event.get("cat") == "action processing":
                    first_action = min(first_action, start)
                    _keep_largest(actions, (seconds, str(event["name"])), keep)
                elif event.get("cat") == "critical path component":
                    path += seconds
                    name = event["name"].removeprefix("action '").removesuffix("'")
                    _keep_largest(links, (seconds, name), keep)
        except _ODD_SHAPE:
            continue
    return Timings(
        elapsed=last - first if 0 <= last - first < 1e10 else None,
        critical_path=path if links else None,
        preparation=first_action - first if actions else None,
        peak_memory=memory or None,
        slowest=[(printable(name), seconds) for seconds, name in sorted(actions, reverse=True)],
        chain=[(printable(name), seconds) for seconds, name in links],
    )


def _keep_largest(heap: list[tuple[float, str]], item: tuple[float, str], keep: int) -> None:
    (heapq.heappush if len(heap) < keep else heapq.heappushpop)(heap, item)
