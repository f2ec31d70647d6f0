"""Cells that differ only in their Python: which waits for which, and whose wheels each ends up with."""

from collections.abc import Hashable, Iterable

from farm.scheduling.tasks import State, Task


class CacheGroups:
    """Cells that share most of their work wait for the first of them, their leader, to fill the cache."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        leaders: dict[Hashable, Task] = {}
        self._held: dict[str, list[Task]] = {}
        for task in tasks:
            leader = task if task.cache_group is None else leaders.setdefault(task.cache_group, task)
            if leader is not task and not task.running_on:
                self._held.setdefault(leader.cell, []).append(task)

    def held(self) -> set[str]:
        return {task.cell for followers in self._held.values() for task in followers}

    def urgency(self, task: Task) -> tuple[float, bool]:
        """Longer first. A leader's time counts with that of the longest cell that waits for it."""
        waiting = [follower.estimate for follower in self._held.get(task.cell, [])]
        return task.estimate + max(waiting, default=0), bool(waiting)

    def free(self, leader: str) -> list[Task]:
        return self._held.pop(leader, [])


class WheelGroups:
    """Cells that one abi3 or pure wheel might serve."""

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
