"""The moments at which time alone gives the scheduler something to do."""

from collections.abc import Iterator
from heapq import heappop, heappush


class Alarms:
    """An alarm is never cancelled, so it may find that its reason has gone."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, str]] = []
        self._set: set[tuple[float, str]] = set()

    @property
    def next(self) -> float | None:
        return self._heap[0][0] if self._heap else None

    def set(self, at: float, name: str) -> None:
        """A policy's alarm is named by the UID of a Workload."""
        if (alarm := (at, name)) not in self._set:
            self._set.add(alarm)
            heappush(self._heap, alarm)

    def take_due(self, now: float) -> Iterator[str]:
        while self._heap and self._heap[0][0] <= now:
            self._set.remove(alarm := heappop(self._heap))
            yield alarm[1]
