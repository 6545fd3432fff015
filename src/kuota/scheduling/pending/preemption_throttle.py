"""Spreads the search for victims over time, in a tree where many queues may preempt each other.

A search across a tree is expensive, and a release may help any of them: under fair sharing, even those of other
flavors. Free quota is never throttled.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

Q = TypeVar("Q", bound=Hashable)  # a ClusterQueue

AT_ONCE = 32
TICK_SECONDS = 1
_PREEMPTIONS_A_TICK = 2


class PreemptionThrottle(Generic[Q]):
    def __init__(self) -> None:
        self.reclaimers: dict[Q, None] = {}  # the queues that have pending Workloads, and may preempt in others
        self.deferred: OrderedDict[Q, None] = OrderedDict()  # those that a tick is yet to let search
        self.searching: dict[Q, int] = {}  # until each has tried all its Workloads, or has preempted this often

    @property
    def needed(self) -> bool:
        return len(self.reclaimers) > AT_ONCE

    def may_search(self, queue: Q) -> bool:
        return queue in self.searching or queue not in self.reclaimers or not self.needed

    def allow_now(self, queue: Q) -> None:
        """A job of this queue has come or ended. Not for one that was evicted, or evictions would breed."""
        if not self.needed or queue not in self.reclaimers or queue in self.searching:
            return
        if len(self.searching) < 2 * AT_ONCE:
            self.searching[queue] = _PREEMPTIONS_A_TICK
        else:
            self.deferred[queue] = None
            self.deferred.move_to_end(queue, last=False)

    def defer(self, queues: Iterable[Q]) -> None:
        if self.needed:
            self.deferred.update(dict.fromkeys(queue for queue in queues if queue in self.reclaimers))

    def tick(self) -> list[Q]:
        """The next few, which may now search."""
        queues = [self.deferred.popitem(last=False)[0] for _ in range(min(len(self.deferred), AT_ONCE))]
        self.searching |= dict.fromkeys(queues, _PREEMPTIONS_A_TICK)
        return queues

    def note_preemption(self, queue: Q) -> None:
        if (left := self.searching.pop(queue, 0) - 1) > 0:
            self.searching[queue] = left
        else:
            self.defer([queue])

    def forget(self, queue: Q) -> None:
        self.reclaimers.pop(queue, None)
        self.deferred.pop(queue, None)
        self.searching.pop(queue, None)
