"""Lets later Workloads pass a blocked one, if that does not delay it.

An assignment says that it was backfilled. Whom it passed, and whether it overran, follows from the order of the queue
and the start times.
"""

from collections.abc import Iterator
from heapq import merge
from itertools import islice

from kuota.scheduling.assignment.flavor_assigner import Fit, Plan
from kuota.scheduling.capacity.nodes import SOON
from kuota.scheduling.model.run_times import gpus_in
from kuota.scheduling.model.workloads import Assignment, Entry
from kuota.scheduling.pending.queueing import Queueing
from kuota.scheduling.policies.base import Policy
from kuota.scheduling.policies.earliest_fit import EarliestFit, earliest_fit
from kuota.scheduling.preemption.victims import Preemptor, Victim, fewest
from kuota.scheduling.reasons import MayNotPass, Preemption
from kuota.scheduling.state.queues import ClusterQueueState, LocalQueueState

DEPTH = 1000  # of the Workloads that fit now, how many are looked at

# Nothing is reserved for a head that can never fit.
_BACKFILL = Queueing(strict=True, skips_hopeless=True, allows_passing=True, behind=MayNotPass)


class Backfill(Policy):
    def on_queue_edited(self, queue: ClusterQueueState | LocalQueueState) -> None:
        if isinstance(queue, ClusterQueueState) and queue.timing.backfill:
            queue.queueing = _BACKFILL

    def pass_head(self, head: Entry, queue: ClusterQueueState) -> Iterator[tuple[Entry, Plan]]:
        if queue.queueing is not _BACKFILL:
            return
        plans: dict[object, Plan] = {}  # by equivalence class

        def plan_for(entry: Entry) -> Plan:
            if (eq_class := queue.pending.class_of(entry)) not in plans:
                plans[eq_class] = self.assigners.get(entry, queue, preempting=False).plan()
            return plans[eq_class]

        fitting = [each.entries for each in queue.pending.classes() if plan_for(each.entries[0]).fit is Fit.NOW]
        if not fitting or (reservation := self._reservation(head, queue)) is None:
            return
        for entry in list(islice(merge(*fitting, key=lambda entry: entry.order), DEPTH)):
            plan = plan_for(entry)
            if entry is head or plan.fit is not Fit.NOW:
                continue
            if plan.assignment.placements and not self._is_harmless(entry, queue, plan.assignment, reservation):
                plan = self._plan_on_other_nodes(entry, queue, reservation)
            if plan.fit is Fit.NOW and self._is_harmless(entry, queue, plan.assignment, reservation):
                yield entry, plan._replace(assignment=plan.assignment._replace(backfilled=True))
                plans.clear()
                if (reservation := self._reservation(head, queue)) is None:
                    return

    def find_victims(self, preemptor: Preemptor) -> list[Victim]:
        """Those that passed this Workload and are past their time, if they alone keep it from starting."""
        queue, head = preemptor.queue, preemptor.entry
        if queue.queueing is not _BACKFILL:
            return []
        late = []
        for other in queue.planned:
            if not (other.reserved and other.reserved.backfilled):
                continue
            passed = head.order < other.order and head.info.queued_at <= other.started
            if passed and (ends := self.state.expected_end(other, cautious=True)) is not None:
                if queue.tree.now < (due := max(ends, other.started + queue.timing.min_runtime)):
                    queue.tree.revisit(due)
                else:
                    late.append(Victim(other, queue, Preemption.OVERRUN))
        return fewest(preemptor.capacity, sorted(late, key=preemptor.preference), preemptor.fits)

    def _reservation(self, head: Entry, queue: ClusterQueueState) -> EarliestFit | None:
        # A job of unknown length might end at any moment, so nobody may count on its being slow.
        assigner = self.assigners.get(head, queue, preempting=False)
        return earliest_fit(self.state, queue.tree, assigner.plan, unknown=queue.tree.now)

    def _plan_on_other_nodes(self, entry: Entry, queue: ClusterQueueState, reservation: EarliestFit) -> Plan:
        """Best fit favours the very nodes that are draining for the head."""
        with self.state.capacity.trial() as trial:
            trial.hold(reservation.assignment.placements, SOON)
            return self.assigners.get(entry, queue, preempting=False).plan()

    def _is_harmless(
        self, entry: Entry, queue: ClusterQueueState, assignment: Assignment, reservation: EarliestFit
    ) -> bool:
        """Whether it ends before the head can start, or takes only what the head will leave."""
        gpus = gpus_in(assignment.usage)
        run_time = self.state.run_time(entry, gpus, cautious=True)
        # While it is protected, it could not be held to its promise.
        if run_time and queue.tree.now + max(run_time.on(gpus), queue.timing.min_runtime) <= reservation.at:
            return True
        with self.state.capacity.trial() as trial:
            reservation.fast_forward(trial, queue)
            return self.state.capacity.fits(queue, assignment)
