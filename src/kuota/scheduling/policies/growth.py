"""Restarts shrunk jobs at a larger size, from quota that no waiting job can use."""

from kuota.scheduling.assignment.flavor_assigner import Fit, FlavorAssigner
from kuota.scheduling.capacity.quota import PLANNED, RESERVED
from kuota.scheduling.model.shapes import WorkloadShape
from kuota.scheduling.model.workloads import Assignment, Entry
from kuota.scheduling.state.queues import ClusterQueueState


def better_shapes(entry: Entry) -> tuple[WorkloadShape, ...]:
    """Those that it would rather have than the one that it runs at."""
    if entry.info.grow_after is None or entry.reserved is None:
        return ()
    size = [pods[:3] for pods in entry.reserved.shape]
    listed = entry.info.shapes.listed
    return listed[: next((i for i, shape in enumerate(listed) if [pods[:3] for pods in shape] == size), 0)]


def larger_assignment(entry: Entry, queue: ClusterQueueState, assigner: FlavorAssigner) -> Assignment | None:
    """Never from borrowed quota, which would make the whole job a victim when the lender wants it back."""
    assert entry.reserved
    if queue.inactive or (queue.strict and queue.pending):  # A blocked head is saving up what is free.
        return None
    for kind in (PLANNED, RESERVED):
        queue.charge(entry.reserved.usage, kind, -1)
    plans = (assigner.plan_shape(shape) for shape in better_shapes(entry))
    assignment = next((plan.assignment for plan in plans if plan.fit is Fit.NOW), None)
    for kind in (PLANNED, RESERVED):
        queue.charge(entry.reserved.usage, kind)
    return assignment
