"""Lets later Workloads pass a blocked one, if that does not delay it.

Nothing is stored: who passed whom, and who overran, follows from the order of the line and the start times.
"""

from collections.abc import Callable, Iterator
from heapq import merge
from itertools import islice

from kuota.scheduling.books import Books
from kuota.scheduling.entries import Entry, Grant
from kuota.scheduling.outlook import Opening, first_opening, once_taken
from kuota.scheduling.planning import Fit, Plan, Planner
from kuota.scheduling.queues import Queue
from kuota.scheduling.quota import PLANNED, Usage
from kuota.scheduling.reasons import Preemption
from kuota.scheduling.run_times import gpus_in
from kuota.scheduling.victims import Need, Victim, restore, spare

DEPTH = 1000  # of the Workloads that fit now, how many are looked at


class Backfill:
    def __init__(self, books: Books, queue: Queue, head: Entry, planner: Callable[[Entry], Planner]) -> None:
        """`planner` must be one that preempts nobody."""
        self._books, self._queue, self._head, self._planner = books, queue, head, planner
        self._now = queue.tree.now

    def passers(self) -> Iterator[tuple[Entry, Plan]]:
        """Those that may start now. The caller admits each before it asks for the next."""
        queue, plans = self._queue, dict[object, Plan]()

        def plan_for(entry: Entry) -> Plan:
            if (batch := queue.line.batch_of(entry)) not in plans:
                plans[batch] = self._planner(entry).plan()
            return plans[batch]

        fitting = [batch.entries for batch in queue.line.batches() if plan_for(batch.entries[0]).fit is Fit.NOW]
        opening = self._reservation() if fitting else None
        for entry in list(islice(merge(*fitting, key=lambda entry: entry.order), DEPTH)) if opening else ():
            assert opening
            plan = plan_for(entry)
            if entry is not self._head and plan.fit is Fit.NOW and self._is_harmless(entry, plan.grant, opening):
                yield entry, plan
                plans.clear()
                if (opening := self._reservation()) is None:
                    return

    def _reservation(self) -> Opening | None:
        # A job of unknown length might end at any moment, so nobody may count on its being slow.
        return first_opening(self._books, self._queue.tree, self._planner(self._head).plan, unknown=self._now)

    def _is_harmless(self, entry: Entry, grant: Grant, opening: Opening) -> bool:
        queue, gpus = self._queue, gpus_in(grant.usage)
        run_time = self._books.run_time(entry, gpus, cautious=True)
        # While it is protected, it could not be held to its promise.
        if run_time and self._now + max(run_time.on(gpus), queue.timing.min_runtime) <= opening.at:
            return True
        with once_taken(opening, queue):
            return queue.fits(grant.usage, PLANNED)


def overrunners(books: Books, need: Need) -> list[Victim]:
    """Those that passed this Workload and are past their time, if they alone keep it from starting."""
    queue, head, tree = need.queue, need.entry, need.queue.tree
    late = []
    for other in queue.tenants:
        passed = other.held and head.order < other.order and head.ticket.queued_at <= other.started
        if passed and (ends := books.expected_end(other, cautious=True)) is not None:
            if tree.now < (due := max(ends, other.started + queue.timing.min_runtime)):
                tree.revisit(due)
            else:
                late.append(Victim(other, queue, Preemption.OVERRUN))
    return _fewest(sorted(late, key=need.preference), queue, need.usage)


def _fewest(candidates: list[Victim], queue: Queue, usage: Usage) -> list[Victim]:
    for index, victim in enumerate(candidates):
        victim.lift()
        if queue.fits(usage, PLANNED):
            restore(victims := spare(candidates[: index + 1], lambda: queue.fits(usage, PLANNED)))
            return victims
    restore(candidates)
    return []
