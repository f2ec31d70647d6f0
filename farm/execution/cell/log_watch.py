"""What a job's log says while it grows: the step, Bazel's progress, cache hits and notes."""

import re

from farm.model.records import CacheUse, Counts
from farm.recipes.bazel import processes as bazel_processes
from farm.shorten import shortened

_LONGEST_LINE = 4096
_LINES = re.compile(
    rb"\n(?:==> (?P<step>[a-z -]{1,30})"
    rb"|\[(?P<progress>[\d,]+ / [\d,]+)\][^\n]*"
    rb"|INFO: [\d,]+ process(?:es)?(?:: (?P<processes>[^\n]*))?\."
    rb"|farm: (?P<news>[^\n]{1,4000}))\r?(?=\n)"
)
_CCACHE = re.compile(r"ccache: (\d{1,9}) hits, (\d{1,9}) misses")
_MOST_NOTES = 20


class LogWatch:
    def __init__(self) -> None:
        self.step: str | None = None
        self.progress: str | None = None
        self.notes: dict[str, None] = {}
        self.built: list[str] = []
        self.idle_reports = 0
        self._bazel = [0, 0]
        self._ccache = [0, 0]
        self._unfinished = b"\n"

    @property
    def cache(self) -> CacheUse:
        bazel, ccache = (Counts(hits=hits, misses=misses) for hits, misses in (self._bazel, self._ccache))
        hits, misses = bazel.hits + ccache.hits, bazel.misses + ccache.misses
        return CacheUse(hits=hits, misses=misses, bazel=bazel, ccache=ccache)

    def feed(self, chunk: bytes) -> bool:
        """True if there is news."""
        text = self._unfinished + chunk
        rest = text[max(0, text.rfind(b"\n")) :]
        self._unfinished = rest if len(rest) <= _LONGEST_LINE else b""
        news = False
        for match in _LINES.finditer(text):
            news = True
            if match["step"]:
                self.step, self.progress = match["step"].decode(), None
            elif match["progress"]:
                self.progress = match["progress"].decode()
            elif match["processes"]:
                self._count_actions(match["processes"].decode(errors="replace"))
            elif match["news"]:
                self._hear(match["news"].decode(errors="replace").strip())
        return news

    def _count_actions(self, summary: str) -> None:
        runners = bazel_processes.by_runner(summary)
        self._bazel[0] += bazel_processes.cache_hits(runners)
        self._bazel[1] += bazel_processes.executed(runners)

    def _hear(self, text: str) -> None:
        if counted := _CCACHE.fullmatch(text):
            self._ccache = [int(counted[1]), int(counted[2])]
        elif text.startswith("built "):
            self.built = text.split()[1:]
        elif text.startswith("using "):
            self.idle_reports += 1
        elif text.startswith(("note: ", "went on without the cache")) and len(self.notes) < _MOST_NOTES:
            self.notes[shortened(text.removeprefix("note: "), 400)] = None
