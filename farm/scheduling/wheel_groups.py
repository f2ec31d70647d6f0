"""Which cell's wheels each cell ends up with, among those that differ only in their Python."""

from collections.abc import Hashable, Iterable

from farm.scheduling.tasks import State, Task


class Twins:
    def __init__(self, tasks: Iterable[Task]) -> None:
        """The tasks come with the oldest Python first."""
        self._undecided: dict[Hashable, list[Task]] = {}
        for task in tasks:
            if task.wheel_group is not None:
                self._undecided.setdefault(task.wheel_group, []).append(task)

    def is_undecided(self, task: Task) -> bool:
        return task in self._undecided.get(task.wheel_group, ())

    def decide(self, wheel_group: Hashable) -> list[tuple[Task, Task]]:
        """Each cell whose wheels have become certain, and the cell that built them."""
        # A wheel that is for one Python only need wait for nothing.
        undecided = self._undecided.get(wheel_group, [])
        decided = [(task, task) for task in undecided if task.serves == frozenset()]
        left = [
            t for t in undecided if t.serves != frozenset() and t.state not in (State.STORING, State.DONE)
        ]
        while left and (serves := left[0].serves):
            decided += [(task, left[0]) for task in left if task.cell in serves or task is left[0]]
            left = [task for task in left[1:] if task.cell not in serves]
        self._undecided[wheel_group] = left
        return decided
