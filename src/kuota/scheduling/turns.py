"""The order in which the heads of a tree's queues take their turns."""

from collections.abc import Iterator
from typing import NamedTuple

from kuota.scheduling.entries import Entry
from kuota.scheduling.line import Batch
from kuota.scheduling.planning import Plan
from kuota.scheduling.queues import Queue
from kuota.scheduling.quota import PLANNED, Node, Share
from kuota.scheduling.tournament import Tournament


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

    def standing(node: Node, queue: Queue) -> tuple[bool, Share, tuple[int, float, int]]:
        head = remaining[queue]
        queue.charge(usage := head.plan.grant.usage, PLANNED)
        borrows, share = node.borrows(slot for slot, amount in usage.items() if amount), node.share()
        queue.charge(usage, PLANNED, -1)
        return borrows, share, head.entry.order

    tournament = Tournament(remaining, standing)
    while len(remaining) > 1 and (queue := tournament.winner()):
        yield remaining.pop(queue)
        tournament.withdraw(queue)
    yield from remaining.values()
