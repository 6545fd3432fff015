"""When a waiting Workload will fit, if those that hold quota end on time and nothing else starts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from kuota.scheduling.assignment.flavor_assigner import Fit, Plan
from kuota.scheduling.capacity.quota import PLANNED, RESERVED
from kuota.scheduling.capacity.transaction import Trial
from kuota.scheduling.model.workloads import Assignment, Entry
from kuota.scheduling.state.queues import ClusterQueueState, CohortTree
from kuota.scheduling.state.scheduler_state import SchedulerState


@dataclass
class EarliestFit:
    at: float
    assignment: Assignment
    freed: dict[tuple[ClusterQueueState, int], list[Assignment]]  # by then, in each queue and kind of usage

    def fast_forward(self, trial: Trial, queue: ClusterQueueState) -> None:
        """Put usage as it will be at that time, once the Workload has started in `queue`."""
        for (other, kind), freed in self._totals.items():
            trial.release(other, freed, kind)
        trial.reserve(queue, self.assignment)

    @cached_property
    def _totals(self) -> dict[tuple[ClusterQueueState, int], Assignment]:
        return {key: Assignment.total(assignments) for key, assignments in self.freed.items()}


def earliest_fit(
    state: SchedulerState, tree: CohortTree, plan: Callable[[], Plan], unknown: float
) -> EarliestFit | None:
    """A Workload that is overdue, or whose run time nobody knows, is taken to end at `unknown`."""

    def end_of(entry: Entry) -> float:
        if entry.planned is None:  # It is stopping already.
            return tree.now
        ends = state.expected_end(entry) if entry.reserved else None
        return ends if ends and ends > tree.now else unknown

    queues = [queue for each in state.sharing_nodes(tree) for queue in each.queues]
    endings = [(end_of(entry), entry, queue) for queue in queues for entry in queue.reserved | queue.planned]
    endings.sort(key=itemgetter(0))
    freed: dict[tuple[ClusterQueueState, int], list[Assignment]] = {}
    with state.capacity.trial() as trial:
        for at, ending_together in groupby(endings, key=itemgetter(0)):
            if at == math.inf:
                break
            for _, entry, queue in ending_together:
                for kind, assignment in ((PLANNED, entry.planned), (RESERVED, entry.reserved)):
                    if assignment:
                        trial.release(queue, assignment, kind)
                        freed.setdefault((queue, kind), []).append(assignment)
            if (found := plan()).fit is Fit.NOW:
                return EarliestFit(at, found.assignment, freed)
    return None
