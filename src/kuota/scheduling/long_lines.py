"""Spares a long line its turns: what its head could not have, nobody behind it can."""

from collections.abc import Callable

from kuota.scheduling.books import Books
from kuota.scheduling.entries import Entry
from kuota.scheduling.line import Batch
from kuota.scheduling.planning import Planner
from kuota.scheduling.queues import Queue

_MANY_BATCHES = 6  # A shorter line is tried a batch a cycle, in the very order that Kueue takes.
_EXPLAINED_AT_ONCE = 50


class LongLines:
    def __init__(self, books: Books, planner: Callable[[Entry, Queue, bool], Planner]) -> None:
        """`planner` is told whether it may preempt."""
        self._books, self._planner = books, planner
        self.unexplained: dict[Batch, Queue] = {}  # parked without a turn, and still to be told why

    def park_hopeless(self, queue: Queue, head: Batch) -> bool:
        """Returns whether the head was among them."""
        line, first = queue.line, head.entries[0]
        if queue.strict or len(line.awake(head.lane)) < _MANY_BATCHES:
            return False
        stand_in = Entry(first.ticket._replace(uid=""), first.arrival)  # The head's past duels bind nobody else.
        planner = self._planner(stand_in, queue, queue.tree.rota.pacing.may_search(queue))
        for demand in (line.floor(head.lane), head.least):
            if lacking := planner.lacks(demand):
                parked = line.park_needing(head.lane, lacking, demand[lacking])
                if line.vague:
                    self.unexplained |= {batch: queue for batch in parked if batch in line.vague}
                return True
        return False

    def explain_some(self) -> None:
        """Call this while no tree is due, since nobody waits for it to start."""
        for _ in range(min(len(self.unexplained), _EXPLAINED_AT_ONCE)):
            batch, queue = self.unexplained.popitem()
            if batch in queue.line.vague:
                self._books.explain(queue, batch, self._planner(batch.entries[0], queue, False).plan().reason)
