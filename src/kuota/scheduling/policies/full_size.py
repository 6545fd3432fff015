"""Lets a resizable job wait for its full size: for as long as its owner says, or where that would end it sooner."""

import math

from kuota.scheduling.assignment.flavor_assigner import Fit, Plan
from kuota.scheduling.model.run_times import Basis, gpus_of
from kuota.scheduling.model.workloads import Entry
from kuota.scheduling.policies.base import Policy
from kuota.scheduling.policies.earliest_fit import earliest_fit
from kuota.scheduling.reasons import AwaitingFullSize
from kuota.scheduling.state.queues import ClusterQueueState


class FullSize(Policy):
    def on_submitted(self, entry: Entry) -> None:
        entry.full_size_only = entry.info.shrink_at > 0
        if entry.full_size_only:
            self.state.alarms.set(entry.info.shrink_at, entry.info.uid)

    def on_alarm(self, entry: Entry, now: float) -> None:
        if not entry.full_size_only or now < entry.info.shrink_at:
            return
        if entry.reserved or entry.planned:
            entry.full_size_only = False
        else:  # Its shapes decide its equivalence class, so they may not change while it is in one.
            self.state.dequeue(entry)
            entry.full_size_only = False
            self.state.enqueue(entry)

    def review(self, entry: Entry, queue: ClusterQueueState, plan: Plan) -> Plan:
        """The plan, unless it starts a job small that cannot resume and would end sooner by waiting."""
        info, now = entry.info, queue.tree.now
        run_time, full = info.run_time, info.shapes.listed[0]
        if not run_time or run_time.basis is Basis.LIMIT or info.grow_after is not None:
            return plan
        if plan.fit <= Fit.BLOCKED or plan.assignment.shape == full:
            return plan
        assigner = self.assigners.get(entry, queue, preempting=False)
        earliest = earliest_fit(self.state, queue.tree, lambda: assigner.plan_shape(full), unknown=math.inf)
        ends_if_small = now + run_time.on(gpus_of(plan.assignment.shape))
        if not earliest or earliest.at + run_time.on(gpus_of(full)) >= ends_if_small:
            return plan
        if earliest.at > now:
            queue.tree.revisit(earliest.at)
        return Plan(Fit.BLOCKED, 0, earliest.assignment, [], AwaitingFullSize(earliest.at))
