"""What a policy may do. A new one is a subclass in a file of its own, and a line in `registry.py`."""

from collections.abc import Iterator

from kuota.scheduling.assignment.assigners import Assigners
from kuota.scheduling.assignment.flavor_assigner import Plan
from kuota.scheduling.model.workloads import Entry, WorkloadInfo
from kuota.scheduling.preemption.victims import Preemptor, Victim
from kuota.scheduling.reasons import Inadmissible
from kuota.scheduling.state.queues import ClusterQueueState, CohortTree, LocalQueueState
from kuota.scheduling.state.scheduler_state import SchedulerState


class Policy:
    """Override only the points that it needs. The others are never called, and cost nothing.

    They are in the order in which a Workload meets them.
    """

    def __init__(self, state: SchedulerState, assigners: Assigners) -> None:
        self.state, self.assigners = state, assigners

    def on_queue_edited(self, queue: ClusterQueueState | LocalQueueState) -> None:
        """The queue was created, edited or deleted."""

    def on_submitted(self, entry: Entry) -> None:
        """The Workload is about to be queued: it is new, was edited, or has given its quota back."""

    def why_inadmissible(
        self, local: LocalQueueState, queue: ClusterQueueState, info: WorkloadInfo | None
    ) -> Inadmissible | None:
        """Keep a Workload from being tried. Without `info`, the question is about any Workload of the LocalQueue.

        When the answer changes, call `state.cache.recheck`.
        """
        return None

    def find_victims(self, preemptor: Preemptor) -> list[Victim]:
        """Victims that make room, to take instead of those that the queue's preemption rules would choose."""
        return []

    def review(self, entry: Entry, queue: ClusterQueueState, plan: Plan) -> Plan:
        """The plan as it is, or another: one by which the Workload waits, or has others moved."""
        return plan

    def pass_head(self, head: Entry, queue: ClusterQueueState) -> Iterator[tuple[Entry, Plan]]:
        """Workloads to admit past a blocked head, where the queue `allows_passing`.

        Each is reviewed and admitted before the next is asked for.
        """
        return iter(())

    def on_reserved(self, entry: Entry) -> None:
        """The Workload has been given quota, or the scheduler has been told again that it has some."""

    def on_alarm(self, entry: Entry, now: float) -> None:
        """An alarm for this Workload is due, which this policy or another has set in `state.alarms`."""

    def on_idle(self, tree: CohortTree) -> None:
        """Quota may have come free, and no waiting Workload can use it."""
