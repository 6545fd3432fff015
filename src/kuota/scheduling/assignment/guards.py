"""A queue that cannot take back whatever it lends keeps borrowers off the quota that its head awaits."""

from kuota.scheduling.assignment.flavor_assigner import Plan
from kuota.scheduling.capacity.quota import PLANNED
from kuota.scheduling.model.workloads import Assignment
from kuota.scheduling.state.queues import ClusterQueueState


def must_guard(queue: ClusterQueueState) -> bool:
    return queue.parent is not None and queue.spec.preemption.reclaim_within_cohort != "Any"


def guarded_part(queue: ClusterQueueState, plan: Plan) -> Assignment:
    """As much of the plan as the queue's own limits leave room for."""
    part = {}
    for fr, amount in plan.assignment.usage.items():
        limit = queue.borrowing_limit.get(fr) if plan.borrow_height else 0
        room = amount if limit is None else queue.nominal[fr] + limit - queue.used[PLANNED].get(fr, 0)
        part[fr] = max(0, min(amount, room))
    return Assignment(queue.name, (), part)
