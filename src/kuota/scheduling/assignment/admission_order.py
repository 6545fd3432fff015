"""The order in which the heads of a tree's queues are admitted."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from kuota.scheduling.assignment.flavor_assigner import Plan
from kuota.scheduling.capacity.quota import QuotaPool, Share
from kuota.scheduling.capacity.transaction import Capacity
from kuota.scheduling.model.workloads import Entry
from kuota.scheduling.pending.pending_queue import EquivalenceClass
from kuota.scheduling.state.queues import ClusterQueueState


class Head(NamedTuple):
    queue: ClusterQueueState
    eq_class: EquivalenceClass
    entry: Entry
    plan: Plan


def by_borrow_height(heads: list[Head]) -> Iterator[Head]:
    """Those that borrow from nearest by, then by priority, then by age."""
    return iter(sorted(heads, key=lambda head: (head.plan.borrow_height, head.entry.order)))


def by_fair_share(heads: list[Head], capacity: Capacity) -> Iterator[Head]:
    """At each level of the tree, the side with the lowest share once its head has started.

    Lazy, since each admission changes the shares.
    """
    remaining = {head.queue: head for head in heads}

    def sort_key(pool: QuotaPool, queue: ClusterQueueState) -> tuple[bool, Share, tuple[int, float, int]]:
        head = remaining[queue]
        assignment = head.plan.assignment
        with capacity.trial() as trial:
            trial.reserve(queue, assignment)
            return pool.borrows(fr for fr, amount in assignment.usage.items() if amount), pool.share(), head.entry.order

    order = _FirstInTree(remaining, sort_key)
    while len(remaining) > 1 and (queue := order.first()):
        yield remaining.pop(queue)
        order.remove(queue)
    yield from remaining.values()


# Of a pool, given the first queue below it. The lowest goes first, and None leaves the pool out.
_SortKey = Callable[[QuotaPool, ClusterQueueState], Any]


class _FirstInTree:
    """Compares siblings, level by level. After a change to one queue, only its path to the root is compared again."""

    def __init__(self, queues: Iterable[ClusterQueueState], sort_key: _SortKey) -> None:
        self._sort_key = sort_key
        self._below: dict[QuotaPool | None, dict[QuotaPool, None]] = {}
        self._results: dict[QuotaPool, tuple[Any, ClusterQueueState] | None] = {}
        for queue in queues:
            for pool in queue.path_to_root():
                self._below.setdefault(pool.parent, {})[pool] = None

    def first(self, under: QuotaPool | None = None) -> ClusterQueueState | None:
        if isinstance(under, ClusterQueueState):
            return under
        results = filter(None, map(self._result, self._below.get(under, ())))
        return min(results, key=lambda result: result[0], default=(None, None))[1]

    def remove(self, queue: ClusterQueueState) -> None:
        for pool in queue.path_to_root():
            self._results.pop(pool, None)
        del self._below[queue.parent][queue]

    def _result(self, pool: QuotaPool) -> tuple[Any, ClusterQueueState] | None:
        if pool not in self._results:
            queue = self.first(pool)
            sort_key = self._sort_key(pool, queue) if queue else None
            self._results[pool] = (sort_key, queue) if queue and sort_key is not None else None
        return self._results[pool]
