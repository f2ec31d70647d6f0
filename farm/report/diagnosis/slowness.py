"""One verdict on where a Bazel build's time went."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields

from farm.report.diagnosis.json_stream import objects
from farm.report.diagnosis.streams import blocks
from farm.report.diagnosis.timings import ClosingLines, Timed, Timings, from_events, from_profile
from farm.report.text import duration, size

MORE_CORES = "more cores"
LONG_CHAIN = "one long chain"
MEMORY_SHORT = "memory is short"

_WORTHWHILE_SPEEDUP = 1.5
_FULL_MEMORY = 0.9
# Reported TensorFlow builds finish a process every 0.1 to 1.3 s, even on two cores. With 4 GB it was 16 s.
_PAGING_SECONDS_PER_PROCESS = 8
_PAGING_PROCESSES = 1000
_PAGING_SPEEDUP = 20


@dataclass(frozen=True)
class Slowness:
    """Times are seconds and memory is bytes. What the inputs do not tell is None."""

    elapsed: float
    critical_path: float | None
    processes: int | None
    cache_hits: int | None
    peak_memory: int | None
    slowest: Timed
    verdict: str | None
    """None when none of the three is true, as when everything came from the cache."""
    advice: str
    speedup: float | None = None
    """How many times faster any number of cores could make the build, at most."""
    chain: Timed = field(default_factory=list)
    """The longest actions of the critical path."""


def explain_slowness(
    log: Iterable[bytes] | None = None,
    *,
    events: Iterable[bytes] | None = None,
    profile: Iterable[bytes] | None = None,
    peak_memory: int | None = None,
    memory: int | None = None,
    keep: int = 10,
) -> Slowness | None:
    """None when no input has Bazel's timings. Damaged inputs count as far as they can be read.

    `memory` is what the build was allowed, and `peak_memory` what it was seen to use, if that is known
    better than the profile knows it. `keep` is how many of the slowest actions are listed.
    """
    closing = ClosingLines()
    for block in blocks(log or ()):
        closing.feed(block)
    sources = [
        Timings(peak_memory=peak_memory),
        from_events(objects(events or ())),
        closing.result(),
        from_profile(profile or (), keep),
    ]
    return judge(sources, memory, keep)


def judge(sources: list[Timings], memory: int | None, keep: int = 10) -> Slowness | None:
    """Each figure is taken from the first source that has it."""
    timings = Timings()
    for name in (each.name for each in fields(Timings)):
        for source in reversed(sources):
            if (value := getattr(source, name)) not in (None, []):
                setattr(timings, name, value)
    if timings.elapsed is None:
        return None
    timings.chain = sorted(timings.chain, key=lambda link: -link[1])[:keep]
    floor = (timings.critical_path or 0) + (timings.preparation or 0)
    speedup = max(timings.elapsed / floor, 1) if timings.critical_path else None
    verdict, advice = _memory_verdict(timings, speedup, memory) or _time_verdict(timings, speedup)
    return Slowness(
        elapsed=timings.elapsed,
        critical_path=timings.critical_path,
        processes=timings.processes,
        cache_hits=timings.cache_hits,
        peak_memory=timings.peak_memory,
        slowest=timings.slowest or timings.chain,
        verdict=verdict,
        advice=advice,
        speedup=speedup and round(speedup, 1),
        chain=timings.chain,
    )


def _memory_verdict(timings: Timings, speedup: float | None, memory: int | None) -> tuple[str, str] | None:
    cure = "Use a machine with more memory, or run fewer jobs at once."
    if memory and timings.peak_memory:
        if timings.peak_memory < _FULL_MEMORY * memory:
            return None
        return MEMORY_SHORT, f"The build used {size(timings.peak_memory)} of its {size(memory)}. {cure}"
    if (timings.executed or 0) < _PAGING_PROCESSES or (speedup or 0) < _PAGING_SPEEDUP:
        return None
    each = (timings.elapsed or 0) / (timings.executed or 1)
    if each < _PAGING_SECONDS_PER_PROCESS:
        return None
    return MEMORY_SHORT, (
        f"A process finished only every {each:.0f} s, though the critical path is short. That is the pace of "
        f"a machine that pages, or has memory for only one job. {cure}"
    )


def _time_verdict(timings: Timings, speedup: float | None) -> tuple[str | None, str]:
    if timings.executed == 0:
        return None, "Bazel ran no command, so the time went into starting, analysis and the cache."
    if not (speedup and timings.critical_path and timings.elapsed):
        return None, "Bazel reported no critical path, so there is nothing to judge by."
    path, preparation = timings.critical_path, timings.preparation or 0
    if speedup >= _WORTHWHILE_SPEEDUP:
        return MORE_CORES, (
            f"More cores would help, by {speedup:.1f} times at most: "
            f"no machine can build this in less than {duration(path + preparation)}."
        )
    if preparation > path:
        return (
            None,
            f"Starting Bazel, fetching and analysis took {duration(preparation)}, longer than any chain.",
        )
    longest = "Bazel's --profile names them."
    if timings.chain:
        longest = f"The longest is {timings.chain[0][0]}, at {duration(timings.chain[0][1])}."
    return LONG_CHAIN, (
        f"One chain of actions takes {min(path / timings.elapsed, 1):.0%} of the time, so a larger "
        "machine would "
        f"hardly help. Split those actions, or make them cheaper. {longest} For TensorFlow with MSVC, "
        "use 16.4 or "
        "newer with /d2ReducedOptimizeHugeFunctions, or turn Eigen's strong inlining off."
    )
