"""Cells that share most of their work wait for one of them to fill the cache."""

from collections.abc import Hashable, Iterable

from farm.scheduling.tasks import Hold, Task


class Families:
    PATIENCE = 600.0

    def __init__(self, tasks: Iterable[Task]) -> None:
        leaders: dict[Hashable, Task] = {}
        self._held: dict[str, list[Task]] = {}
        self._deadlines: dict[str, float] = {}
        for task in tasks:
            leader = task if task.cache_group is None else leaders.setdefault(task.cache_group, task)
            if leader is not task and task.hold is not Hold.NEVER and not task.running_on:
                self._held.setdefault(leader.cell, []).append(task)

    def held(self) -> set[str]:
        return {task.cell for followers in self._held.values() for task in followers}

    def is_awaited(self, leader: str) -> bool:
        return bool(self._held.get(leader))

    def urgency(self, task: Task) -> tuple[float, bool]:
        """Longer first. A leader's time counts with that of the longest cell that waits for it."""
        waiting = [follower.estimate for follower in self._held.get(task.cell, [])]
        return task.estimate + max(waiting, default=0), bool(waiting)

    def started(self, leader: str, now: float) -> None:
        if self.is_awaited(leader):
            self._deadlines[leader] = now + self.PATIENCE

    def free_all(self, leader: str) -> list[Task]:
        self._deadlines.pop(leader, None)
        return self._held.pop(leader, [])

    def free_one(self, leader: str, holds: tuple[Hold, ...] = (Hold.WHILE_BUSY, Hold.A_WHILE)) -> list[Task]:
        followers = self._held.get(leader, [])
        chosen = [task for task in followers if task.hold in holds][:1]
        self._held[leader] = [task for task in followers if task not in chosen]
        return chosen

    def free_overdue(self, now: float) -> list[Task]:
        freed = []
        for leader in [leader for leader, deadline in self._deadlines.items() if deadline <= now]:
            self._deadlines[leader] = now + self.PATIENCE
            freed += self.free_one(leader, (Hold.A_WHILE,))
        return freed
