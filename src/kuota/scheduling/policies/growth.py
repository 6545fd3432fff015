"""Restarts shrunk jobs at a larger size, from quota that no waiting job can use."""

from kuota.scheduling.assignment.assigners import Assigners
from kuota.scheduling.assignment.flavor_assigner import Fit
from kuota.scheduling.capacity.quota import PLANNED, RESERVED
from kuota.scheduling.model.decisions import Grow
from kuota.scheduling.model.shapes import WorkloadShape
from kuota.scheduling.model.workloads import Assignment, Entry
from kuota.scheduling.policies.base import Policy
from kuota.scheduling.state.queues import ClusterQueueState, CohortTree
from kuota.scheduling.state.scheduler_state import SchedulerState


class Growth(Policy):
    def __init__(self, state: SchedulerState, assigners: Assigners) -> None:
        super().__init__(state, assigners)
        # Those that have run long enough to be restarted. Each counts only while it still has this very assignment.
        self._ready: dict[ClusterQueueState, dict[Entry, Assignment]] = {}

    def on_reserved(self, entry: Entry) -> None:
        if entry.info.grow_after is not None and _better_shapes(entry):
            self.state.alarms.set(entry.since[0] + entry.info.grow_after, entry.info.uid)

    def on_alarm(self, entry: Entry, now: float) -> None:
        if not entry.planned or entry.restarting or not _better_shapes(entry):
            return
        if now >= entry.since[0] + (entry.info.grow_after or 0):
            queue = self.state.cache.queue(entry.planned.queue)
            self._ready.setdefault(queue, {})[entry] = entry.planned
            self.state.offer_spare(queue.tree)

    def on_idle(self, tree: CohortTree) -> None:
        queues = [queue for queue in self._ready if queue.tree is tree]
        ready = [(entry, queue) for queue in queues for entry in self._still_ready(queue)]
        for entry, queue in sorted(ready, key=lambda pair: pair[0].order):
            if larger := self._larger_assignment(entry, queue):
                self.state.plan_restart(entry, larger)
                self.state.decisions.append(Grow(entry.info, larger))

    def _still_ready(self, queue: ClusterQueueState) -> dict[Entry, Assignment]:
        ready = {entry: had for entry, had in self._ready.pop(queue).items() if entry.planned is had}
        if ready:
            self._ready[queue] = ready
        return ready

    def _larger_assignment(self, entry: Entry, queue: ClusterQueueState) -> Assignment | None:
        """Never from borrowed quota, which would make the whole job a victim when the lender wants it back."""
        assert entry.reserved
        if queue.inactive or (queue.queueing.strict and queue.pending):  # A blocked head is saving up what is free.
            return None
        assigner = self.assigners.get(entry, queue, preempting=False, borrowing=False)
        with self.state.capacity.trial() as trial:
            trial.release(queue, entry.reserved, PLANNED)
            trial.release(queue, entry.reserved, RESERVED)
            plans = map(assigner.plan_shape, _better_shapes(entry))
            return next((plan.assignment for plan in plans if plan.fit is Fit.NOW), None)


def _better_shapes(entry: Entry) -> tuple[WorkloadShape, ...]:
    """Those that it would rather have than the one that it runs at."""
    if entry.info.grow_after is None or entry.reserved is None:
        return ()
    listed, current = entry.info.shapes.listed, _size(entry.reserved.shape)
    return listed[: next((index for index, shape in enumerate(listed) if _size(shape) == current), 0)]


def _size(shape: WorkloadShape) -> list[object]:
    return [(pods.name, pods.replicas, pods.requests) for pods in shape]
