"""The arithmetic of a tree of cohorts and queues that lend each other quota.

Usage is kept in two books. HELD is what is taken now, including by Workloads that are still
stopping. PLANNED is what will be taken once they have gone and their preemptors have started.
Victims are chosen in PLANNED, so that none is promised twice; an admission must fit in both.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kuota.api import quantity
from kuota.api.queues import FairSharing, ResourceGroup
from kuota.api.timing import Timing

Slot = tuple[str, str]  # flavor, resource
Usage = dict[Slot, int]
PLANNED, HELD = 0, 1


class Share(NamedTuple):
    """How much a node borrows, for its weight. Sorts from the most deserving to the least."""

    weightless: bool
    value: float


class Node:
    """A cohort, or the quota side of a ClusterQueue."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.parent: Node | None = None
        self.children: dict[Node, None] = {}
        self.weight = 1.0
        self.timing = Timing()
        self.nominal: Usage = {}
        self.borrowing_limit: Usage = {}
        self.lending_limit: Usage = {}
        self.used: tuple[Usage, Usage] = ({}, {})  # by book; a cohort counts what its children do not keep
        # These follow from the rest of the tree; see `recompute`.
        self.quota: Usage = {}  # its own, and what its children lend
        self.kept: Usage = {}  # the part of that which it does not lend
        self.ceiling: Usage = {}  # the most that it could get in an idle tree
        self.lendable: dict[str, int] = {}  # that, summed over flavors
        self.height = 0
        self.borrowed: dict[str, int] = {}  # by resource: how far PLANNED is over its quota, summed over flavors
        self.debtors: dict[Slot, dict[Node, None]] = {}  # its children that are, or have below them, a borrowing queue
        self.known_share: Share | None = None  # until that changes

    def set_quota(self, groups: list[ResourceGroup], sharing: FairSharing | None) -> None:
        self.weight = float(quantity.parse(sharing.weight)) if sharing else 1.0
        self.nominal, self.borrowing_limit, self.lending_limit = {}, {}, {}
        for flavor in (flavor for group in groups for flavor in group.flavors):
            for quota in flavor.resources:
                for table, amount in (
                    (self.nominal, quota.nominal_quota),
                    (self.borrowing_limit, quota.borrowing_limit),
                    (self.lending_limit, quota.lending_limit),
                ):
                    if amount is not None:
                        table[flavor.name, quota.name] = quantity.units(quota.name, amount)

    def lineage(self) -> Iterator["Node"]:
        """This node, then each cohort above it."""
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def subtree(self) -> list["Node"]:
        """This node and all below it, parents first."""
        nodes = [self]
        for node in nodes:
            nodes.extend(node.children)
        return nodes

    def charge(self, usage: Usage, book: int, sign: int = 1) -> None:
        for slot, amount in usage.items():
            change = sign * amount
            node: Node | None = self
            while node and change:
                used = node.used[book]
                before = used.get(slot, 0)
                used[slot] = after = before + change
                if book == PLANNED and (after > (quota := node.quota.get(slot, math.inf)) or before > quota):
                    node.borrowed[slot[1]] += int(max(after, quota) - max(before, quota))
                    node.known_share = None
                if kept := node.kept.get(slot):
                    change = max(after - kept, 0) - max(before - kept, 0)
                node = node.parent

    def note_debts(self, slots: Iterable[Slot]) -> None:
        """Call on a queue when its planned usage has changed for good, and not just on trial."""
        for slot in slots:
            node, owes = self, not self.owns(slot)
            while node.parent and owes != (node in (debtors := node.parent.debtors.setdefault(slot, {}))):
                if owes:
                    debtors[node] = None
                else:
                    del debtors[node]
                node, owes = node.parent, bool(debtors)

    def debtors_in(self, slots: Iterable[Slot]) -> dict["Node", None]:
        return {child: None for slot in slots for child in self.debtors.get(slot, ())}

    def free(self, slot: Slot, book: int) -> int:
        """What it can take without preempting. Negative when the tree is in debt."""
        used = self.used[book].get(slot, 0)
        if self.parent is None:
            return self.quota.get(slot, 0) - used
        kept = self.kept.get(slot, 0)
        from_above = self.parent.free(slot, book)
        if (limit := self.borrowing_limit.get(slot)) is not None:
            from_above = min(from_above, self.quota[slot] + limit - max(used, kept))
        return max(kept - used, 0) + from_above

    def fits(self, usage: Usage, book: int) -> bool:
        return all(amount <= self.free(slot, book) for slot, amount in usage.items() if amount)

    def owns(self, slot: Slot, more: int = 0) -> bool:
        """Whether its planned usage, and `more`, stay within its own quota."""
        return self.used[PLANNED].get(slot, 0) + more <= self.quota.get(slot, 0)

    def borrows(self, slots: Iterable[Slot]) -> bool:
        used, quota = self.used[PLANNED], self.quota
        return any(used.get(slot, 0) > quota.get(slot, 0) for slot in slots)

    def overflow(self, slot: Slot, more: int) -> int:
        """How much of `more` would be charged to its parent."""
        return max(0, more - max(0, self.kept.get(slot, 0) - self.used[PLANNED].get(slot, 0)))

    def lender(self, slot: Slot, more: int) -> "Node":
        """The lowest node from this one up that owns room for `more`, or else the root."""
        node = self
        while node.parent and not node.owns(slot, more):
            node, more = node.parent, node.overflow(slot, more)
        return node

    def share(self) -> Share:
        """The largest part that it borrows of any resource that it could borrow, in thousandths."""
        self.known_share = self.known_share or self._work_out_share()
        return self.known_share

    def _work_out_share(self) -> Share:
        lendable, part = self.parent.lendable if self.parent else {}, 0.0
        for name, amount in self.borrowed.items():
            if amount and lendable.get(name):
                part = max(part, 1000 * amount / lendable[name])
        return Share(False, part / self.weight) if self.weight else Share(part > 0, part)


def recompute(nodes: list[Node], leaves: Iterable[Node]) -> None:
    """Derive a tree's totals from its settings and the usage of its queues. `nodes` has parents first."""
    queues = set(leaves)
    for node in reversed(nodes):
        node.quota = dict(node.nominal)
        node.height = max((child.height + 1 for child in node.children), default=0)
        if node not in queues:
            node.used = ({}, {})
        for child in node.children:
            for total, own in zip((node.quota, *node.used), (child.quota, *child.used), strict=True):
                for slot, amount in own.items():
                    total[slot] = total.get(slot, 0) + max(0, amount - child.kept.get(slot, 0))
        node.borrowed = {resource: 0 for _, resource in node.quota}
        for slot, quota in node.quota.items():
            node.borrowed[slot[1]] += max(0, node.used[PLANNED].get(slot, 0) - quota)
        node.kept = {slot: max(0, node.quota[slot] - limit) for slot, limit in node.lending_limit.items()}
    for node in nodes:
        node.ceiling, node.lendable, node.debtors, node.known_share = {}, {}, {}, None
        if node in queues:
            node.note_debts(node.used[PLANNED])
        for slot in node.quota if node in queues else nodes[0].quota:
            most = node.kept.get(slot, 0) + node.parent.ceiling[slot] if node.parent else node.quota[slot]
            if slot in node.borrowing_limit:
                most = min(most, node.quota[slot] + node.borrowing_limit[slot])
            node.ceiling[slot] = most
            node.lendable[slot[1]] = node.lendable.get(slot[1], 0) + most
