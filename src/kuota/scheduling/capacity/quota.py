"""The arithmetic of a tree of cohorts and queues that lend each other quota.

Usage is counted twice. RESERVED is what is taken now, including by Workloads that are still
stopping. PLANNED is what will be taken once they have gone and their preemptors have started.
Victims are chosen in PLANNED, so that none is promised twice; an admission must fit in both.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kuota.api import quantity
from kuota.api.queues import FairSharing, ResourceGroup
from kuota.api.timing import Timing
from kuota.scheduling.model.usage import FlavorResource, Usage

PLANNED, RESERVED = 0, 1


class Share(NamedTuple):
    """How much a pool borrows, for its weight. Sorts from the most deserving to the least."""

    weightless: bool
    value: float


class QuotaPool:
    """A cohort, or the quota side of a ClusterQueue."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.parent: QuotaPool | None = None
        self.children: dict[QuotaPool, None] = {}
        self.weight = 1.0
        self.timing = Timing()
        self.nominal: Usage = {}
        self.borrowing_limit: Usage = {}
        self.lending_limit: Usage = {}
        self.used: tuple[Usage, Usage] = ({}, {})  # PLANNED and RESERVED; a cohort counts what its children do not keep
        # These follow from the rest of the tree; see `recompute`.
        self.quota: Usage = {}  # its own, and what its children lend
        self.kept: Usage = {}  # the part of that which it does not lend
        self.ceiling: Usage = {}  # the most that it could get in an idle tree
        self.lendable: dict[str, int] = {}  # that, summed over flavors
        self.height = 0
        self.borrowed: dict[str, int] = {}  # by resource: how far PLANNED is over its quota, summed over flavors
        # Its children that are, or have below them, a borrowing queue.
        self.borrowers: dict[FlavorResource, dict[QuotaPool, None]] = {}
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

    def path_to_root(self) -> Iterator["QuotaPool"]:
        """This pool, then each cohort above it."""
        pool: QuotaPool | None = self
        while pool:
            yield pool
            pool = pool.parent

    def subtree(self) -> list["QuotaPool"]:
        """This pool and all below it, parents first."""
        pools = [self]
        for pool in pools:
            pools.extend(pool.children)
        return pools

    def charge(self, usage: Usage, kind: int, sign: int = 1) -> None:
        """Only for Capacity, through which all usage changes."""
        for fr, amount in usage.items():
            change = sign * amount
            pool: QuotaPool | None = self
            while pool and change:
                used = pool.used[kind]
                before = used.get(fr, 0)
                used[fr] = after = before + change
                if kind == PLANNED and (quota := pool.quota.get(fr)) is not None and (after > quota or before > quota):
                    # This is the scheduler's innermost loop, where two calls of max() cost too much.
                    pool.borrowed[fr[1]] += (after if after > quota else quota) - (before if before > quota else quota)
                    pool.known_share = None
                if kept := pool.kept.get(fr):
                    change = max(after - kept, 0) - max(before - kept, 0)
                pool = pool.parent

    def update_borrowers(self, frs: Iterable[FlavorResource]) -> None:
        """Call on a queue when its planned usage has changed for good, and not just on trial."""
        for fr in frs:
            pool, borrows = self, not self.owns(fr)
            while pool.parent and borrows != (pool in (borrowers := pool.parent.borrowers.setdefault(fr, {}))):
                if borrows:
                    borrowers[pool] = None
                else:
                    del borrowers[pool]
                pool, borrows = pool.parent, bool(borrowers)

    def borrowers_in(self, frs: Iterable[FlavorResource]) -> dict["QuotaPool", None]:
        return {child: None for fr in frs for child in self.borrowers.get(fr, ())}

    def free(self, fr: FlavorResource, kind: int) -> int:
        """What it can take without preempting. Negative when the tree is overcommitted."""
        used = self.used[kind].get(fr, 0)
        if self.parent is None:
            return self.quota.get(fr, 0) - used
        kept = self.kept.get(fr, 0)
        from_above = self.parent.free(fr, kind)
        if (limit := self.borrowing_limit.get(fr)) is not None:
            from_above = min(from_above, self.quota[fr] + limit - max(used, kept))
        return from_above + kept - used if kept > used else from_above

    def fits(self, usage: Usage, kind: int) -> bool:
        return all(amount <= self.free(fr, kind) for fr, amount in usage.items() if amount)

    def owns(self, fr: FlavorResource, more: int = 0) -> bool:
        """Whether its planned usage, and `more`, stay within its own quota."""
        return self.used[PLANNED].get(fr, 0) + more <= self.quota.get(fr, 0)

    def borrows(self, frs: Iterable[FlavorResource]) -> bool:
        used, quota = self.used[PLANNED], self.quota
        return any(used.get(fr, 0) > quota.get(fr, 0) for fr in frs)

    def overflow(self, fr: FlavorResource, more: int) -> int:
        """How much of `more` would be charged to its parent."""
        return max(0, more - max(0, self.kept.get(fr, 0) - self.used[PLANNED].get(fr, 0)))

    def lender(self, fr: FlavorResource, more: int) -> "QuotaPool":
        """The lowest pool from this one up that owns room for `more`, or else the root."""
        pool = self
        while pool.parent and not pool.owns(fr, more):
            pool, more = pool.parent, pool.overflow(fr, more)
        return pool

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


def recompute(pools: list[QuotaPool], leaves: Iterable[QuotaPool]) -> None:
    """Derive a tree's totals from its settings and the usage of its queues. `pools` has parents first."""
    queues = set(leaves)
    for pool in reversed(pools):
        pool.quota = dict(pool.nominal)
        pool.height = max((child.height + 1 for child in pool.children), default=0)
        if pool not in queues:
            pool.used = ({}, {})
        for child in pool.children:
            for total, own in zip((pool.quota, *pool.used), (child.quota, *child.used), strict=True):
                for fr, amount in own.items():
                    total[fr] = total.get(fr, 0) + max(0, amount - child.kept.get(fr, 0))
        pool.borrowed = {resource: 0 for _, resource in pool.quota}
        for fr, quota in pool.quota.items():
            pool.borrowed[fr[1]] += max(0, pool.used[PLANNED].get(fr, 0) - quota)
        pool.kept = {fr: max(0, pool.quota[fr] - limit) for fr, limit in pool.lending_limit.items()}
    for pool in pools:
        pool.ceiling, pool.lendable, pool.borrowers, pool.known_share = {}, {}, {}, None
        if pool in queues:
            pool.update_borrowers(pool.used[PLANNED])
        for fr in pool.quota if pool in queues else pools[0].quota:
            most = pool.kept.get(fr, 0) + pool.parent.ceiling[fr] if pool.parent else pool.quota[fr]
            if fr in pool.borrowing_limit:
                most = min(most, pool.quota[fr] + pool.borrowing_limit[fr])
            pool.ceiling[fr] = most
            pool.lendable[fr[1]] = pool.lendable.get(fr[1], 0) + most
