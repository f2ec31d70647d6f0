"""What is known of a job while it runs: its events, and Bazel's progress and cache hits from its log."""

import re

from farm.model.records import CacheUse, Counts
from farm.recipes.bazel import processes as bazel_processes
from farm.runner.protocol import Built, CcacheCounted, Event, Note, StepBegan
from farm.shorten import shortened

_LONGEST_LINE = 4096
_LINES = re.compile(
    rb"\n(?:\[(?P<progress>[\d,]+ / [\d,]+)\][^\n]*"
    rb"|INFO: [\d,]+ process(?:es)?: (?P<processes>[^\n]*)\.)\r?(?=\n)"
)
_MOST_NOTES = 20


class LogWatch:
    def __init__(self) -> None:
        self.notes: dict[str, None] = {}
        self.built: list[str] = []
        self._step = StepBegan("", 0)
        self._progress, self._progress_at, self._log_size = "", 0, 0
        self._bazel = [0, 0]
        self._ccache = CcacheCounted(0, 0)
        self._unfinished = b"\n"

    @property
    def step(self) -> str:
        return self._step.name

    @property
    def progress(self) -> str | None:
        """Events and the log travel apart, so their places in the log say which came first."""
        return self._progress if self._progress_at > self._step.log_size else None

    @property
    def cache(self) -> CacheUse:
        bazel, ccache = (Counts(hits=hits, misses=misses) for hits, misses in (self._bazel, self._ccache))
        hits, misses = bazel.hits + ccache.hits, bazel.misses + ccache.misses
        return CacheUse(hits=hits, misses=misses, bazel=bazel, ccache=ccache)

    def feed(self, part: bytes | Event) -> bool:
        """True if there may be news. A job could write its events itself, so each has limits."""
        match part:
            case bytes():
                return self._read(part)
            case StepBegan() if part.log_size >= self._step.log_size and len(part.name) <= 30:
                self._step = part
            case Built():
                self.built = list(part.wheels)
            case Note() if len(self.notes) < _MOST_NOTES:
                self.notes[shortened(part.text, 400)] = None
            case CcacheCounted() if all(0 <= count < 10**9 for count in part):
                self._ccache = part
        return True

    def _read(self, chunk: bytes) -> bool:
        text = self._unfinished + chunk
        self._log_size += len(chunk)
        rest = text[max(0, text.rfind(b"\n")) :]
        self._unfinished = rest if len(rest) <= _LONGEST_LINE else b""
        match = None
        for match in _LINES.finditer(text):
            if match["progress"]:
                self._progress = match["progress"].decode()
                self._progress_at = self._log_size - len(text) + match.end()
            else:
                runners = bazel_processes.by_runner(match["processes"].decode(errors="replace"))
                self._bazel[0] += bazel_processes.cache_hits(runners)
                self._bazel[1] += bazel_processes.executed(runners)
        return bool(match)
