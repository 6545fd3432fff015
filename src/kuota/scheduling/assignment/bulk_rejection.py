"""Spares a long queue most of its tries: what its head could not have, nobody behind it can."""

from kuota.scheduling.assignment.assigners import Assigners
from kuota.scheduling.model.workloads import Entry
from kuota.scheduling.pending.pending_queue import EquivalenceClass
from kuota.scheduling.state.queues import ClusterQueueState
from kuota.scheduling.state.scheduler_state import SchedulerState

_MANY_CLASSES = 6  # A shorter queue is tried one equivalence class a cycle, in the very order that Kueue takes.
_EXPLAINED_AT_ONCE = 50


class BulkRejection:
    def __init__(self, state: SchedulerState, assigners: Assigners) -> None:
        self._state, self._assigners = state, assigners
        self.unexplained: dict[EquivalenceClass, ClusterQueueState] = {}  # parked untried, and still to be told why

    def park_hopeless(self, queue: ClusterQueueState, head: EquivalenceClass) -> bool:
        """Returns whether the head was among them."""
        pending, first = queue.pending, head.entries[0]
        if queue.queueing.strict or len(pending.awake(head.subqueue)) < _MANY_CLASSES:
            return False
        # Without a UID, since the head's recent preemptions bind nobody else.
        stand_in = Entry(first.info._replace(uid=""), first.arrival)
        assigner = self._assigners.get(stand_in, queue, preempting=queue.tree.active.throttle.may_search(queue))
        for demand in (pending.floor(head.subqueue), head.least):
            if lacking := assigner.lacks(demand):
                parked = pending.park_needing(head.subqueue, lacking, demand[lacking])
                if pending.needs_reason:
                    self.unexplained |= {eq_class: queue for eq_class in parked if eq_class in pending.needs_reason}
                return True
        return False

    def explain_some(self) -> None:
        """Call this while no tree is due, since nobody waits for it to start."""
        for _ in range(min(len(self.unexplained), _EXPLAINED_AT_ONCE)):
            eq_class, queue = self.unexplained.popitem()
            if eq_class in queue.pending.needs_reason:
                plan = self._assigners.get(eq_class.entries[0], queue, preempting=False).plan()
                self._state.explain(queue, eq_class, plan.reason)
