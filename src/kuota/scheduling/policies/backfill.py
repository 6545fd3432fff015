"""Lets later Workloads pass a blocked one, if that does not delay it.

Nothing is stored: who passed whom, and who overran, follows from the order of the queue and the start times.
"""

from collections.abc import Callable, Iterator
from heapq import merge
from itertools import islice

from kuota.scheduling.assignment.flavor_assigner import Fit, FlavorAssigner, Plan
from kuota.scheduling.capacity.quota import PLANNED
from kuota.scheduling.model.run_times import gpus_in
from kuota.scheduling.model.usage import Usage
from kuota.scheduling.model.workloads import Assignment, Entry
from kuota.scheduling.policies.earliest_fit import EarliestFit, earliest_fit, once_started
from kuota.scheduling.preemption.victims import Preemptor, Victim, restore, spare
from kuota.scheduling.reasons import Preemption
from kuota.scheduling.state.queues import ClusterQueueState
from kuota.scheduling.state.scheduler_state import SchedulerState

DEPTH = 1000  # of the Workloads that fit now, how many are looked at


class Backfill:
    def __init__(
        self, state: SchedulerState, queue: ClusterQueueState, head: Entry, assigner: Callable[[Entry], FlavorAssigner]
    ) -> None:
        """`assigner` must be one that preempts nobody."""
        self._state, self._queue, self._head, self._assigner = state, queue, head, assigner
        self._now = queue.tree.now

    def admissible(self) -> Iterator[tuple[Entry, Plan]]:
        """Those that may start now. The caller admits each before it asks for the next."""
        queue, plans = self._queue, dict[object, Plan]()

        def plan_for(entry: Entry) -> Plan:
            if (eq_class := queue.pending.class_of(entry)) not in plans:
                plans[eq_class] = self._assigner(entry).plan()
            return plans[eq_class]

        fitting = [
            eq_class.entries for eq_class in queue.pending.classes() if plan_for(eq_class.entries[0]).fit is Fit.NOW
        ]
        earliest = self._reservation() if fitting else None
        for entry in list(islice(merge(*fitting, key=lambda entry: entry.order), DEPTH)) if earliest else ():
            assert earliest
            plan = plan_for(entry)
            if entry is not self._head and plan.fit is Fit.NOW and self._is_harmless(entry, plan.assignment, earliest):
                yield entry, plan
                plans.clear()
                if (earliest := self._reservation()) is None:
                    return

    def _reservation(self) -> EarliestFit | None:
        # A job of unknown length might end at any moment, so nobody may count on its being slow.
        return earliest_fit(self._state, self._queue.tree, self._assigner(self._head).plan, unknown=self._now)

    def _is_harmless(self, entry: Entry, assignment: Assignment, earliest: EarliestFit) -> bool:
        queue, gpus = self._queue, gpus_in(assignment.usage)
        run_time = self._state.run_time(entry, gpus, cautious=True)
        # While it is protected, it could not be held to its promise.
        if run_time and self._now + max(run_time.on(gpus), queue.timing.min_runtime) <= earliest.at:
            return True
        with once_started(earliest, queue):
            return queue.fits(assignment.usage, PLANNED)


def overrunners(state: SchedulerState, preemptor: Preemptor) -> list[Victim]:
    """Those that passed this Workload and are past their time, if they alone keep it from starting."""
    queue, head, tree = preemptor.queue, preemptor.entry, preemptor.queue.tree
    late = []
    for other in queue.planned:
        passed = other.reserved and head.order < other.order and head.info.queued_at <= other.started
        if passed and (ends := state.expected_end(other, cautious=True)) is not None:
            if tree.now < (due := max(ends, other.started + queue.timing.min_runtime)):
                tree.revisit(due)
            else:
                late.append(Victim(other, queue, Preemption.OVERRUN))
    return _fewest(sorted(late, key=preemptor.preference), queue, preemptor.usage)


def _fewest(candidates: list[Victim], queue: ClusterQueueState, usage: Usage) -> list[Victim]:
    for index, victim in enumerate(candidates):
        victim.lift()
        if queue.fits(usage, PLANNED):
            restore(victims := spare(candidates[: index + 1], lambda: queue.fits(usage, PLANNED)))
            return victims
    restore(candidates)
    return []
