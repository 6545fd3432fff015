"""The one way to take and give back capacity, for good or on trial.

Capacity is quota and nodes. Both are checked and counted here, so preemption, the policies and estimates all allow for
both.
"""

from collections.abc import Callable, Iterable
from typing import Self

from kuota.scheduling.capacity.nodes import Horizon, Nodes
from kuota.scheduling.capacity.quota import PLANNED, QuotaPool
from kuota.scheduling.model.nodes import Placement
from kuota.scheduling.model.workloads import AssignedPodSet, Assignment

_NO_QUEUE = QuotaPool("")


class Capacity:
    """`kind` is PLANNED or RESERVED."""

    def __init__(self) -> None:
        self.nodes = Nodes()

    def fits(self, queue: QuotaPool, assignment: Assignment, kind: int = PLANNED) -> bool:
        if not queue.fits(assignment.usage, kind):
            return False
        for pods in assignment.pod_sets:
            if pods.placement:
                return self.nodes.fits(assignment.placements, kind)
        return True

    def reserve(self, queue: QuotaPool, assignment: Assignment, kind: int) -> None:
        queue.charge(assignment.usage, kind)
        for pods in assignment.pod_sets:
            if pods.placement:
                self.nodes.charge(pods.placement, kind)

    def release(self, queue: QuotaPool, assignment: Assignment, kind: int) -> None:
        queue.charge(assignment.usage, kind, -1)
        for pods in assignment.pod_sets:
            if pods.placement:
                self.nodes.charge(pods.placement, kind, -1)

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

    def hold(self, placements: Iterable[Placement], horizon: Horizon, sign: int = 1) -> None:
        """Take nodes without any quota; or with a `sign` of -1, give them back."""
        nodes_alone = Assignment("", tuple(AssignedPodSet("", 0, {}, {}, placement) for placement in placements), {})
        for kind in horizon:
            (self.reserve if sign > 0 else self.release)(_NO_QUEUE, nodes_alone, kind)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for undo, queue, assignment, kind in reversed(self._undo):
            undo(queue, assignment, kind)
