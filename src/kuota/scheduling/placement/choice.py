"""Chooses the domains for one pod set, or for workers and their leader.

A request that names a level gets the best fit: the smallest domain that holds everything, or else the largest ones,
with the remainder in the smallest that holds it. Any other request fills the smallest first, which uses up fragments.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kuota.scheduling.model.shapes import TopologyRequest
from kuota.scheduling.placement.domains import Domain
from kuota.scheduling.placement.rooms import LeaderCosts, Rooms


class Portion(NamedTuple):
    domain: Domain
    pods: int
    leader: bool = False  # it takes the leader as well


class Chooser:
    """`count` is a whole number of slices."""

    def __init__(self, rooms: Rooms, leader: LeaderCosts | None, request: TopologyRequest) -> None:
        self._rooms, self._leader, self._request = rooms, leader, request
        self._layout = layout = rooms.tree.layout
        self._best_fit = request.level is not None
        self._depth = layout.depth(request.level) if request.level else 1 if request.slices else len(layout.levels)

    def fits(self, count: int) -> bool:
        """Whether `choose` would succeed, for much less work."""
        depth = self._depth if self._request.required else 0
        if self._leader:
            return self._tightest(self._rooms.tree.root, depth, count) is not None
        return self._rooms.most(depth) >= count

    def choose(self, count: int, within: Domain) -> list[Portion]:
        """The nodes, or none if it does not fit."""
        portions = self._widest_portions(count, within)
        # Down to the level of the slices, the children of all the chosen domains compete.
        while portions and portions[0].domain.depth < self._rooms.slice_depth:
            portions = self._divide(self._children(portions, count), count, bool(self._leader))
        return self.down_to_nodes(portions)

    def down_to_nodes(self, portions: list[Portion]) -> list[Portion]:
        """Each domain divides its own portion."""
        while portions and portions[0].domain.children:
            portions = [
                part
                for domain, pods, leader in portions
                for part in self._divide(self._sorted(domain.children), pods, leader)
            ]
        return portions

    def _widest_portions(self, count: int, within: Domain) -> list[Portion]:
        leader, start = self._leader, max(self._depth, within.depth)
        widest = within.depth if self._request.preferred else start
        for depth in range(start, widest - 1, -1):
            if domain := self._tightest(within, depth, count):
                return [Portion(domain, count, bool(leader))]
        if self._best_fit or self._room(within) < count:
            return []
        return self._divide(
            self._sorted(within.below(start)) if leader else self._ascending(within, start), count, bool(leader)
        )

    def _room(self, domain: Domain) -> int:
        return self._leader.room_beside(domain) if self._leader else self._rooms.usable[domain.index]

    def _tightest(self, within: Domain, depth: int, count: int) -> Domain | None:
        if self._leader:
            holding = [domain for domain in within.below(depth) if self._room(domain) >= count]
            return min(holding, key=self._room, default=None)
        return next(self._ascending(within, depth, count), None)

    def _ascending(self, within: Domain, depth: int, least: int = 1) -> Iterator[Domain]:
        usable, pods = self._rooms.usable, self._rooms.pods
        if within.parent:
            holding = [domain for domain in within.below(depth) if usable[domain.index] >= least]
            return iter(sorted(holding, key=lambda domain: (usable[domain.index], pods[domain.index])))
        # Pods that could go anywhere take the nodes of the fullest racks, so that the others stay whole.
        return self._rooms.tightest_first(depth, least, by_parent=not self._best_fit and self._layout.names_nodes)

    def _children(self, portions: list[Portion], count: int) -> list[Domain]:
        if portions[0].domain.parent is None and not self._leader:
            return self._sorted(self._rooms.enough_of_each_size(1, count))
        return self._sorted([child for portion in portions for child in portion.domain.children])

    def _sorted(self, domains: list[Domain]) -> list[Domain]:
        """In the order in which they are filled. Inside a slice that is the smallest first, as in Kueue."""
        usable, pods = self._rooms.usable, self._rooms.pods
        sign = -1 if self._best_fit and domains[0].depth <= self._rooms.slice_depth else 1
        return sorted(domains, key=lambda domain: (sign * usable[domain.index], pods[domain.index], domain.index))

    def _divide(self, in_order: Iterable[Domain], count: int, with_leader: bool) -> list[Portion]:
        usable, portions = self._rooms.usable, []
        if with_leader:
            in_order = list(in_order)
            portions.append(first := self._leader_portion(in_order, count))
            in_order.remove(first.domain)
            count -= first.pods
        domains = iter(in_order)
        while count:
            domain = next(domains)
            if self._best_fit and usable[domain.index] >= count:
                holding = [domain, *(other for other in domains if usable[other.index] >= count)]
                domain = min(holding, key=lambda other: usable[other.index])
            if taken := min(count, usable[domain.index]):
                portions.append(Portion(domain, taken))
                count -= taken
        return portions

    def _leader_portion(self, in_order: list[Domain], count: int) -> Portion:
        """The leader takes the first domain that leaves the workers enough room."""
        assert self._leader
        spare = sum(self._rooms.usable[domain.index] for domain in in_order) - count
        domain = next(domain for domain in in_order if self._leader.cost[domain.index] <= spare)
        if self._best_fit and self._room(domain) >= count:
            domain = min((other for other in in_order if self._room(other) >= count), key=self._room)
        return Portion(domain, min(count, self._room(domain)), leader=True)
