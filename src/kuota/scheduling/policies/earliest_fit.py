"""When a waiting Workload will fit, if those that hold quota end on time and nothing else starts."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kuota.scheduling.assignment.flavor_assigner import Fit, Plan
from kuota.scheduling.capacity.quota import PLANNED, RESERVED
from kuota.scheduling.model.usage import Usage
from kuota.scheduling.model.workloads import Assignment, Entry
from kuota.scheduling.state.queues import ClusterQueueState, CohortTree
from kuota.scheduling.state.scheduler_state import SchedulerState


class EarliestFit(NamedTuple):
    at: float
    assignment: Assignment
    freed: dict[ClusterQueueState, tuple[Usage, Usage]]  # by then, PLANNED and RESERVED


def earliest_fit(
    state: SchedulerState, tree: CohortTree, plan: Callable[[], Plan], unknown: float
) -> EarliestFit | None:
    """A Workload that is overdue, or whose run time nobody knows, is taken to end at `unknown`."""

    def end_of(entry: Entry) -> float:
        ends = state.expected_end(entry) if entry.reserved and entry.planned else None
        return tree.now if entry.planned is None else ends if ends and ends > tree.now else unknown

    endings = [(end_of(entry), entry, queue) for queue in tree.queues for entry in {**queue.reserved, **queue.planned}]
    endings.sort(key=lambda ending: ending[0])
    freed: dict[ClusterQueueState, tuple[Usage, Usage]] = {}
    try:
        for index, (at, entry, queue) in enumerate(endings):
            if at == math.inf:
                break
            for kind, assignment in ((PLANNED, entry.planned), (RESERVED, entry.reserved)):
                if assignment:
                    queue.charge(assignment.usage, kind, -1)
                    total = freed.setdefault(queue, ({}, {}))[kind]
                    total.update({fr: total.get(fr, 0) + amount for fr, amount in assignment.usage.items()})
            last_at_this_time = index + 1 == len(endings) or endings[index + 1][0] > at
            if last_at_this_time and (found := plan()).fit is Fit.NOW:
                return EarliestFit(at, found.assignment, freed)
        return None
    finally:
        _charge(freed, 1)


@contextmanager
def once_started(earliest: EarliestFit, queue: ClusterQueueState) -> Iterator[None]:
    """Puts usage as it will be at that time, once the Workload has started."""
    _charge(earliest.freed, -1)
    queue.charge(earliest.assignment.usage, PLANNED)
    try:
        yield
    finally:
        queue.charge(earliest.assignment.usage, PLANNED, -1)
        _charge(earliest.freed, 1)


def _charge(usages: dict[ClusterQueueState, tuple[Usage, Usage]], sign: int) -> None:
    for queue, by_kind in usages.items():
        for kind, usage in enumerate(by_kind):
            queue.charge(usage, kind, sign)
