"""How library code tells the user what it is doing, without printing."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


class Progress:
    """Says nothing. The terminal has subclasses that do. Any thread may call these methods."""

    def note(self, text: str) -> None:
        """One line of news."""

    def warn(self, text: str) -> None:
        """Something that the user should look at, though work goes on."""

    @contextmanager
    def transfer(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """A download or upload. Call the yielded function with each further count of bytes."""
        yield lambda count: None


def counted(chunks: Iterable[bytes], advance: Callable[[int], None]) -> Iterator[bytes]:
    """The same chunks, each reported to a transfer once it has been taken."""
    for chunk in chunks:
        yield chunk
        advance(len(chunk))
