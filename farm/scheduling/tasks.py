"""A cell as the scheduler sees it."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum, auto


@dataclass(frozen=True)
class Need:
    """One job of a cell."""

    stage: str
    pool: str
    cpus: int | None = None
    memory: int | None = None


class State(Enum):
    HELD = auto()
    QUEUED = auto()
    DELAYED = auto()
    REATTACHING = auto()
    RUNNING = auto()
    AWAITING = auto()
    """It has wheels, but those of an older Python may yet take their place."""
    SHARING = auto()
    STORING = auto()
    DONE = auto()


@dataclass(eq=False)
class Task:
    cell: str
    needs: list[Need]
    """The jobs that are left, in order."""
    estimate: float = 0.0
    cache_group: Hashable = None
    """The first task of a group leads it, and the rest wait. None for a cell that has nothing to wait for."""
    running_on: str | None = None
    """The machine of the present job. Given at the start, it is one that an earlier controller left."""
    avoid: set[str] = field(default_factory=set)
    """Machines to take only if there is no other."""
    avoided_machine: str | None = None
    """The description of a machine to take only if the pool has no other, now or after a wait."""
    wheel_group: Hashable = None
    """Equal for cells that one wheel might serve. None for one that keeps its own."""
    serves: frozenset[str] | None = None
    """Once it has wheels of its own: as in `JobEnded`."""
    stages: tuple[Need, ...] = ()
    """All of its jobs, since another cell's wheels need every test. By default `needs`."""
    takes: str | None = None
    """The cell whose wheels it is about to take."""
    losses: int = 0
    state: State = State.HELD
    ticket: int = -1
    """Its latest place in a queue."""

    def __post_init__(self) -> None:
        self.stages = self.stages or tuple(self.needs)
