"""The order in which the heads of a tree's queues take their turns."""

from collections.abc import Iterator
from typing import NamedTuple

from kuota.scheduling.entries import Entry
from kuota.scheduling.line import Batch
from kuota.scheduling.planning import Plan
from kuota.scheduling.queues import Queue
from kuota.scheduling.quota import PLANNED, Node, Share


class Head(NamedTuple):
    queue: Queue
    batch: Batch
    entry: Entry
    plan: Plan


def owners_first(heads: list[Head]) -> Iterator[Head]:
    """Those that borrow from nearest by, then by priority, then by age."""
    return iter(sorted(heads, key=lambda head: (head.plan.reach, head.entry.order)))


def poorest_first(heads: list[Head]) -> Iterator[Head]:
    """At each level of the tree, the side with the lowest share once its head has started.

    Lazy, since each admission changes the shares.
    """
    remaining = {head.queue: head for head in heads}
    while remaining:
        winner = _winner(list(remaining.values())) if len(remaining) > 1 else next(iter(remaining.values()))
        yield remaining.pop(winner.queue)


def _winner(heads: list[Head]) -> Head:
    standing: dict[tuple[Queue, Node], tuple[bool, Share]] = {}
    below: dict[Node | None, dict[Node, None]] = {}
    for head in heads:
        usage = head.plan.grant.usage
        wanted = [slot for slot, amount in usage.items() if amount]
        head.queue.charge(usage, PLANNED)
        for node in head.queue.lineage():
            standing[head.queue, node] = (node.borrows(wanted), node.share())
            below.setdefault(node.parent, {})[node] = None
        head.queue.charge(usage, PLANNED, -1)
    at_queue: dict[Node | None, Head] = {head.queue: head for head in heads}

    def champion(node: Node | None) -> Head:
        if node in at_queue:
            return at_queue[node]
        contest = [(champion(child), child) for child in below[node]]
        return min(contest, key=lambda pair: (standing[pair[0].queue, pair[1]], pair[0].entry.order))[0]

    return champion(None)
