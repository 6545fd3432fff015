"""The one way to take and give back capacity, for good or on trial.

Capacity is quota. Whatever else an admission needs is to be checked and counted here too, and then preemption, the
policies and estimates all allow for it.
"""

from collections.abc import Callable
from typing import Self

from kuota.scheduling.capacity.quota import PLANNED, QuotaPool
from kuota.scheduling.model.workloads import Assignment


class Capacity:
    """`kind` is PLANNED or RESERVED."""

    def fits(self, queue: QuotaPool, assignment: Assignment, kind: int = PLANNED) -> bool:
        return queue.fits(assignment.usage, kind)

    def reserve(self, queue: QuotaPool, assignment: Assignment, kind: int) -> None:
        queue.charge(assignment.usage, kind)

    def release(self, queue: QuotaPool, assignment: Assignment, kind: int) -> None:
        queue.charge(assignment.usage, kind, -1)

    def trial(self) -> "Trial":
        """For `with capacity.trial() as trial:`. Trials may nest."""
        return Trial(self)


class Trial:
    """What is changed through it is seen by everyone until the block ends, however it ends, and is then undone.

    What is changed through the Capacity itself meanwhile stays.
    """

    __slots__ = ("_capacity", "_undo")

    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self._undo: list[tuple[Callable[[QuotaPool, Assignment, int], None], QuotaPool, Assignment, int]] = []

    def reserve(self, queue: QuotaPool, assignment: Assignment, kind: int = PLANNED) -> None:
        self._capacity.reserve(queue, assignment, kind)
        self._undo.append((self._capacity.release, queue, assignment, kind))

    def release(self, queue: QuotaPool, assignment: Assignment, kind: int = PLANNED) -> None:
        self._capacity.release(queue, assignment, kind)
        self._undo.append((self._capacity.reserve, queue, assignment, kind))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for undo, queue, assignment, kind in reversed(self._undo):
            undo(queue, assignment, kind)
