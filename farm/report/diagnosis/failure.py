"""The first real error of a log, and its cause where the log proves one."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from farm.report.diagnosis import lines
from farm.report.diagnosis.causes import Cause
from farm.report.diagnosis.lines import Weight
from farm.report.diagnosis.streams import blocks
from farm.shorten import CUT

_BEFORE, _AFTER = 3, 6
_CONTEXT_BYTES = 16 * 1024
# For how many lines after an error a full disk or a lack of memory still counts as its cause.
_AFTERMATH = 30


@dataclass(frozen=True)
class Failure:
    """`kind`, `cause` and `next_step` are None for a failure that the farm does not know."""

    kind: str | None
    first_error: str
    line: int
    context: list[str]
    cause: str | None
    next_step: str | None


@dataclass
class _Candidate:
    weight: Weight
    cause: Cause | None
    line: int
    before: bytes
    raw: bytes
    """The line, from the part that matters on."""
    after: bytes
    """Empty while the line goes on in the next block."""

    def extend(self, block: bytes) -> None:
        if not self.after:
            end = lines.line_end(block, 0)
            # Only its start and its end are shown.
            self.raw, block = self.raw[:_CONTEXT_BYTES] + block[:end], block[end:]
        self.after += block[: _CONTEXT_BYTES - len(self.after)]


@dataclass
class FailureSearch:
    """Takes the blocks of one log in turn."""

    _best: _Candidate | None = None
    _line: int = 1
    _tail: bytes = field(default=b"", repr=False)

    def feed(self, block: bytes) -> None:
        if self._best:
            self._best.extend(block)
        # Once the answer stands, only the runner's own lines or a later success can change it.
        skip = self._is_settled(self._line) and not any(word in block.lower() for word, _ in lines.MARKS)
        counted = 0
        for start, stamped in () if skip else lines.suspects(block, lines.SUSPECTS):
            self._line += block.count(b"\n", counted, start)
            counted = start
            self._consider(lines.unstamped(stamped), block, start)
        self._line += block.count(b"\n", counted)
        self._tail = (self._tail + block[-_CONTEXT_BYTES:])[-_CONTEXT_BYTES:]

    def result(self) -> Failure | None:
        if not (best := self._best):
            return None
        text = lines.unstamped(lines.shown(best.raw))
        if best.before[-1:] not in b"\r\n":
            text = f"{CUT} {text}"
        before, after = best.before, best.after
        if len(before) == _CONTEXT_BYTES:
            before = f"{CUT} ".encode() + before
        if len(after) == _CONTEXT_BYTES and not after.endswith(b"\n"):
            after += f" {CUT}".encode()
        context = [
            *map(lines.shown, before.split(b"\n")[-_BEFORE - 1 : -1]),
            text,
            *map(lines.shown, after.removesuffix(b"\n").split(b"\n")[1 : _AFTER + 1]),
        ]
        if cause := best.cause:
            return Failure(cause.kind, text, best.line, context, cause.cause, cause.next_step)
        return Failure(None, text, best.line, context, None, None)

    def _is_settled(self, line: int) -> bool:
        best = self._best
        return best is not None and best.weight == Weight.ERROR and line > best.line + _AFTERMATH

    def _consider(self, text: str, block: bytes, start: int) -> None:
        if lines.is_restart(text):
            self._best = None
            return
        from_runner = text.startswith("farm: ")
        if self._is_settled(self._line) and not from_runner:
            return
        weight, cause = lines.weigh(text)
        if self._is_better(weight, cause, from_runner):
            before = (self._tail + block[max(start - _CONTEXT_BYTES, 0) : start])[-_CONTEXT_BYTES:]
            end = lines.line_end(block, start)
            after = block[end : end + _CONTEXT_BYTES]
            self._best = _Candidate(weight, cause, self._line, before, block[start:end], after)

    def _is_better(self, weight: Weight, cause: Cause | None, from_runner: bool) -> bool:
        best = self._best
        if best is None or weight != best.weight:
            return weight > (best.weight if best else Weight.NONE)
        if cause is None:
            return False
        if from_runner:
            return best.cause != cause
        return best.cause is None and (cause.of_machine or weight == Weight.ECHO)


def explain_failure(chunks: Iterable[bytes]) -> Failure | None:
    """None when the last step of the log shows no error."""
    search = FailureSearch()
    for block in blocks(chunks):
        search.feed(block)
    return search.result()
