"""Spreads the search for victims over time, in a tree where many queues may preempt each other.

A search across a tree is dear, and a release may help any of them: under fair sharing, even those of other flavors.
Free quota is never paced.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kuota.scheduling.queues import Queue

AT_ONCE = 32
TICK_SECONDS = 1
_PREEMPTIONS_A_TURN = 2


class Pacing:
    def __init__(self) -> None:
        self.reclaimers: dict[Queue, None] = {}  # the queues that have a line, and may preempt in others
        self.owed: OrderedDict[Queue, None] = OrderedDict()  # those that a tick is yet to let search
        self.searching: dict[Queue, int] = {}  # until each has been through its line, or has preempted this often

    @property
    def needed(self) -> bool:
        return len(self.reclaimers) > AT_ONCE

    def may_search(self, queue: Queue) -> bool:
        return queue in self.searching or queue not in self.reclaimers or not self.needed

    def favour(self, queue: Queue) -> None:
        """A job of this queue has come or ended. Not for one that was evicted, or evictions would breed."""
        if not self.needed or queue not in self.reclaimers or queue in self.searching:
            return
        if len(self.searching) < 2 * AT_ONCE:
            self.searching[queue] = _PREEMPTIONS_A_TURN
        else:
            self.owed[queue] = None
            self.owed.move_to_end(queue, last=False)

    def put_off(self, queues: Iterable[Queue]) -> None:
        if self.needed:
            self.owed.update(dict.fromkeys(queue for queue in queues if queue in self.reclaimers))

    def tick(self) -> list[Queue]:
        """The next few, which may now search."""
        queues = [self.owed.popitem(last=False)[0] for _ in range(min(len(self.owed), AT_ONCE))]
        self.searching |= dict.fromkeys(queues, _PREEMPTIONS_A_TURN)
        return queues

    def note_preemption(self, queue: Queue) -> None:
        if (left := self.searching.pop(queue, 0) - 1) > 0:
            self.searching[queue] = left
        else:
            self.put_off([queue])

    def forget(self, queue: Queue) -> None:
        self.reclaimers.pop(queue, None)
        self.owed.pop(queue, None)
        self.searching.pop(queue, None)
