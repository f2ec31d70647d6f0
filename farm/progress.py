"""How library code tells the user what it is doing, without printing. Any thread may call these."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

_log = logging.getLogger(__name__)


class Display:
    """Shows nothing. The terminal has subclasses that do."""

    def note(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    @contextmanager
    def transfer(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        yield lambda count: None

    def show_table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> bool:
        return False


# A process has one terminal, and threads would not inherit a context variable.
_displays = [Display()]


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    _displays.append(display)
    try:
        yield
    finally:
        _displays.remove(display)


def note(text: str) -> None:
    """One line of news."""
    _log.info("%s", text)
    _displays[-1].note(text)


def warn(text: str) -> None:
    """Something that the user should look at, though work goes on."""
    _log.info("warning: %s", text)
    _displays[-1].warn(text)


def transfer(label: str, total: int | None) -> AbstractContextManager[Callable[[int], None]]:
    """A download or upload. Call the yielded function with each further count of bytes."""
    return _displays[-1].transfer(label, total)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> bool:
    """False where nothing can be redrawn. Rows that do not fit are left off, so put the busiest first."""
    return _displays[-1].show_table(header, rows)


def counted(chunks: Iterable[bytes], advance: Callable[[int], None]) -> Iterator[bytes]:
    """The same chunks, each reported to a transfer once it has been taken."""
    for chunk in chunks:
        yield chunk
        advance(len(chunk))
